import io

import pytest
from rich.console import Console

from nemo_tune.findings import Kind, finding
from nemo_tune.frameworks import build_space
from nemo_tune.reports.bill import priced
from nemo_tune.reports.summary import print_summary, summary_data
from nemo_tune.run import run_study
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from nemo_tune.storage import read_study


def printed(study):
    console = Console(file=io.StringIO(), width=80)
    print_summary(study, console)
    return console.file.getvalue()


def said(study):
    return " ".join(printed(study).split())


def test_a_study_that_ran(replayed):
    text = printed(read_study(read(replayed)))
    assert "\nWinner: tp=2 micro_batch_size=1 precision=fp8 (trial " in text
    assert all(figure in text for figure in ("8.000 s", "16,384", "45.0 GB", "MFU", "9.000 s"))
    assert "4 ok, 1 oom, 2 failed" in text
    assert "replayed from a table" in text


@pytest.mark.parametrize(
    ("metric", "values", "sentence"),
    [
        ("step_time", (3.0, 2.0), "Speed-up 1.50×"),
        ("tokens_per_second_per_gpu", (100.0, 125.0), "Speed-up 1.25×"),
        ("peak_memory", (60.0, 30.0), "peak memory 30.0 GB against 60.0 GB"),
        ("custom", (0.0, -4.0), "objective -4.000 against 0"),
    ],
)
def test_the_speed_up_goes_through_the_metric(study_of, trial, metric, values, sentence):
    records = trial(3.0, values=values[:1]), trial(2.0, {"tp": 2}, values=values[1:])
    text = said(study_of(*records, metrics=[metric], baseline={"tp": 1}))
    assert sentence in text
    assert ("Speed-up" in text) == ("×" in sentence)


def test_why_there_is_no_speed_up(study_of, trial):
    winner = trial(2.0, {"tp": 2})
    assert "not valid in this study" in said(study_of(winner))
    assert "were not measured" in said(study_of(winner, baseline={"tp": 1}))
    assert "are the winner" in said(study_of(winner, baseline={"tp": 2}))
    oom = trial(outcome="oom", reason="out of GPU memory")
    assert "(trial 0, oom: out of GPU memory)" in said(study_of(oom, winner, baseline={"tp": 1}))


def test_a_screened_value_is_no_result(study_of, trial):
    stopped = trial(outcome="stopped", screened_step_time_s=1.234, estimated_step_time_s=1.234)
    text = said(study_of(stopped, baseline={"tp": 1}))
    assert "No winner" in text
    assert "1.234" not in text


def test_screened_trials_follow_the_winner_as_estimates(study_of, trial):
    screens = [
        trial(settings={"tp": tp}, outcome="stopped", screened_step_time_s=time_s)
        for tp, time_s in ((1, 1.9), (2, 4.0), (4, 3.0))
    ]
    text = said(study_of(*screens, trial(2.0)))
    assert "3 2.000 s ±0.010 s tp=1 2 ≈ 3.000 s - tp=4 1 ≈ 4.000 s - tp=2 ≈ marks an" in text
    assert "1.900" not in text
    text = said(study_of(*screens, trial(2.0), trial(3.5, {"tp": 8})))
    assert text.index("≈ 3.000 s") < text.index("3.500 s") < text.index("≈ 4.000 s")


def test_changed_numerics_and_batch(study_of, trial):
    defaults = {"precision": "bf16", "fp8_recipe": "delayed", "lora_rank": 8}
    defaults["global_batch_size"] = 128
    changed = trial(1.0, {"precision": "fp8", "lora_rank": 4, "global_batch_size": 64})
    text = said(study_of(changed, defaults=defaults))
    assert "numerics (precision bf16 to fp8, lora_rank 8 to 4)" in text
    assert "batch (global_batch_size 128 to 64)" in text
    assert "changes" not in said(study_of(trial(1.0, defaults), defaults=defaults))
    current = trial(1.0, {"precision": "fp8", "fp8_recipe": "current"})
    text = said(study_of(current, defaults=defaults | {"precision": "fp8"}))
    assert "(fp8_recipe delayed to current)" in text


def test_a_doubt_comes_last(study_of, trial):
    tie = finding(Kind.TIE, trials=[3, 1], share=0.031)
    stored_as_words = finding(Kind.SENTENCE, text="Node {n3} is slow.")
    text = said(study_of(trial(2.0), doubts=[tie], findings=[stored_as_words]))
    assert text.endswith("trials 1, 3 is within the noise. That one may be up to 3% better.")
    assert "Note: Node {n3} is slow." in text


def test_each_start_has_its_speed_up_and_a_spoiled_run_is_left_out(study_of, trial):
    nvidia = trial(2.5, {"tp": 4}, role="recommended")
    records = trial(9.0), trial(3.0), nvidia, trial(2.0, {"tp": 2})
    text = said(study_of(*records, baseline={"tp": 1}, spoiled=[0]))
    assert "Speed-up 1.50× over the recipe's own settings (trial 1)" in text
    assert "Speed-up 1.25× over NVIDIA's settings (trial 2)" in text


def test_the_best_that_keeps_the_numerics(study_of, trial):
    winner, kept = trial(1.0, {"precision": "fp8"}), trial(3.0, {"precision": "bf16"})
    assert "No trial that keeps them" in said(study_of(winner))
    assert "keeps them is trial 1, with step time 3.000 s" in said(study_of(winner, kept))
    screen = trial(settings={"tp": 2}, outcome="stopped", screened_step_time_s=2.0)
    assert "stopped early: trial 2, with step time ≈ 2" in said(study_of(winner, kept, screen))


def test_the_long_run_agrees_with_arithmetic(sized):
    study = read_study(read(sized))
    days = {step_s: 300e9 / (128 * 8192) * step_s / 86400 for step_s in (16, 10, 8, 9)}
    winners = summary_data(study)["best_for_each"]
    for found, (nodes, step_s) in zip(winners, ((1, 16), (2, 10), (4, 8)), strict=True):
        gpu_hours = days[step_s] * 24 * nodes * 8
        assert found["for"] == {"nodes": nodes}
        assert found["scaling_efficiency"] == pytest.approx(16 / (nodes * step_s))
        expected = {"days": days[step_s], "gpu_hours": gpu_hours, "cost": 2 * gpu_hours}
        assert found["long_run"] == pytest.approx(expected)
        # Llama 3 8B multiplies by 7.5B weights, and causal attention adds 6 × layers × s × hidden.
        flops = 128 * 8192 * (6 * 7.505e9 + 6 * 32 * 8192 * 4096)
        assert found["tflops_per_gpu"] == pytest.approx(flops / step_s / nodes / 8e12, rel=0.001)
    text, saved = said(study), days[9] - days[8]
    assert (
        f"Long run: 300B tokens GPUs days GPU-hours cost days saved with 32 {days[8]:.1f}" in text
    )
    assert f"{days[9] * 24 * 32 * 2:,.0f} {saved:.2f} your starting settings" in text
    assert "estimated from the replayed step time" in text and "no checkpoints" in text


def test_the_tokens_and_the_price_may_change_after_the_study(sized):
    spec = read(sized, ["workload.tokens=600B", "cluster.price_per_gpu_hour=3"])
    study = read_study(spec)
    before, after = (summary_data(s)["winner"]["long_run"] for s in (study, priced(study, spec)))
    assert after["cost"] == pytest.approx(3 * before["cost"])


def test_what_holds_the_winner_back(study_of, trial):
    spec = read(
        {"workload": {"recipe": "llama3_8b"}, "cluster": {"gpu": "h100", "gpus_per_node": 8}}
    )
    given = Settings(tp=1, cp=1, pp=8, global_batch_size=8)  # as few micro batches as stages
    layout = build_space(spec).candidate(given).resolved
    assert "holds it back most is the pipeline's bubble" in said(study_of(trial(2.0, layout)))


def test_a_winner_that_ran_is_never_said_to_overflow(study_of, trial):
    spec = read({"workload": {"recipe": "llama3_8b"}, "cluster": {"gpu": "h100"}})
    layout = build_space(spec).candidate(Settings(tp=1, cp=1)).resolved
    assert "memory is probably almost full" in said(study_of(trial(900.0, layout)))
    assert "memory is 95% full" in said(study_of(trial(900.0, layout, peak_memory_gb=76.0)))


def test_no_saving_is_claimed_where_the_start_wins(study_of, trial):
    rate = {"tokens_per_second_per_gpu": 1000.0, "gpus": 8}
    records = trial(1.0, **rate), trial(1.0, {"tp": 2}, role="requested", **rate)
    text = said(study_of(*records, workload={"recipe": "llama3_8b", "tokens": "1T"}))
    assert "Long run" in text and "are the winner" in text and "saved" not in text


def test_what_was_learned_from(sized, tmp_path):
    changes = [f"output={tmp_path}", f"search.learn_from=[{read(sized).output_folder}, gone]"]
    text = said(run_study(read(sized, changes)))
    assert "Learned from 6 earlier jobs" in text and "median error of" in text
    assert "Nothing is learned from gone" in text


def test_several_custom_values(study_of, trial):
    runs = trial(1.0, values=(1.0, 70.0)), trial(2.0, {"tp": 2}, values=(2.0, 30.0))
    text = said(study_of(*runs, metrics=["custom"] * 2))
    assert "front of objective 1 and objective 2" in text and "2.000 30.00 tp=2" in text


def test_each_refusal_is_a_failure_of_its_own(study_of, trial):
    refusals = [trial(outcome="failed", cause="refused", line=f"ValueError: {w}") for w in "ab"]
    assert said(study_of(*refusals)).count("1 trial:") == 2


def test_the_pareto_front_leaves_out_what_is_beaten(study_of, trial):
    pairs = {1: (1.0, 70.0), 2: (2.0, 30.0), 4: (3.0, 50.0)}
    runs = [trial(v[0], {"tp": tp}, values=v, peak_memory_gb=v[1]) for tp, v in pairs.items()]
    text = said(study_of(*runs, metrics=["step_time", "peak_memory"]))
    assert "Pareto front of step time and peak memory" in text
    assert "tp=2" in text
    assert "tp=4" not in text


def test_a_better_result_that_is_now_excluded(study_of, trial):
    runs = trial(1.0), trial(2.0, {"tp": 2})
    assert "Trial 0 did better (step time 1.000 s, tp=1)" in said(study_of(*runs, outside=[0]))
    assert "excludes" not in said(study_of(*runs, outside=[1]))


def test_failures_say_what_to_do(study_of, trial):
    log = "/a/long/path" * 12 + "/job.log"
    crashes = [
        trial(outcome="failed", cause="crash", line=line, log=log)
        for line in ("[rank0]: KeyError: 'a'", "[rank3]: KeyError: 'a'", "ValueError: b")
    ]
    oom = trial(outcome="oom", cause="out_of_memory", line="CUDA out of memory")
    text = printed(study_of(*crashes, oom, ending="Every job failed."))
    assert text.index("2 trials: the job crashed") < text.index("1 trial: the job crashed")
    assert all(part in text for part in ("KeyError: 'a'", "ValueError: b", f"Log: {log}\n"))
    assert "smaller micro batch" in text
    assert "Every job failed." in text


def test_cpu_timings_say_so(study_of, trial):
    assert "say nothing about GPUs" in said(study_of(trial(1.0), cluster={"gpu": "cpu"}))
    assert "CPU" not in said(study_of(trial(1.0)))


def test_users_text_is_neither_markup_nor_a_control_code(study_of, trial):
    line = "[/bold] :smile: \x1b[2J\x1b]0;title\x07 \x9b1m\rend"
    text = printed(study_of(trial(outcome="failed", line=line), name="[red]x[/]", notes=[line]))
    assert "[red]x[/]" in text
    assert "[/bold] :smile:" in text
    assert text.replace("\n", "").isprintable()


def test_eighty_columns_hold_every_setting(study_of, trial):
    knobs = {f"model.config.option_{n}": n for n in range(9)}
    figures = {"mfu": 0.4, "tokens_per_second_per_gpu": 12345.0, "peak_memory_gb": 50.0}
    text = printed(study_of(trial(1.0, knobs, **figures), trial(2.0, {"tp": 2} | knobs, **figures)))
    assert all(len(line) <= 80 for line in text.splitlines() if not line.startswith("Winner:"))
    assert all(text.count(f"{knob}={n}") == 2 for knob, n in knobs.items())


def test_an_ascii_terminal(study_of, trial):
    console = Console(file=io.TextIOWrapper(output := io.BytesIO(), "ascii"))
    print_summary(study_of(trial(1.0), name="größe"), console)
    assert b"Winner: tp=1" in output.getvalue()
