from nemo_tune.reports.verification import verdict_lines
from nemo_tune.verify.verdict import Run, Verification


def run_of(count):
    steps = list(range(1, count + 1))
    return Run(steps, [10 - step / 4 for step in steps], None, None, None, "job.log")


def test_both_losses_are_of_one_step_though_the_workload_trains_on():
    found = Verification(
        verdict="safe",
        reason="",
        trial=1,
        export="",
        steps=20,
        loss_gap=0,
        loss_gap_limit=0.02,
        runs={"workload": run_of(30), "export": run_of(20)},
        checkpoint=None,
        gpu_hours=0,
        unproved=[],
    )
    assert verdict_lines(found)[2:] == [
        "The workload: loss 5.000 at step 20.",
        "The export: loss 5.000 at step 20.",
    ]
