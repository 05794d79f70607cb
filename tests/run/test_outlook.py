import io

import pytest
from rich.console import Console

from nemo_tune.cli.watching import progress_view
from nemo_tune.frameworks import build_space
from nemo_tune.run import run_study
from nemo_tune.run.outlook import Outlook
from nemo_tune.run.progress import JobProgress, progress_of
from nemo_tune.spec import read
from nemo_tune.tasks.plan import ranked_candidates, study_price

TABLE = "tp,status,step_time_s\n1,ok,9\n2,ok,9\n4,ok,9\n8,ok,9\n"


@pytest.mark.parametrize("workload", [{"recipe": "llama3_8b", "global_batch_size": 128}, {}])
def test_halfway_it_says_what_was_planned_and_what_is_left(tmp_path, workload):
    (table := tmp_path / "table.csv").write_text(TABLE)
    cluster = {"executor": "replay", "table": str(table), "gpu": "h100"}
    search = {"sampler": "grid", "early_stop": False, "confirm": 0}
    spec = read(
        {"workload": workload, "cluster": cluster, "search": search, "output": str(tmp_path)}
    )
    space, shown = build_space(spec), []
    price = study_price(space, ranked_candidates(space))

    def look(study):
        if len(study.attempts) == 2:
            shown.append(Outlook(space, study).added_to(progress_of(spec, study, [])))

    spent = run_study(spec, on_update=look).gpu_hours
    [halfway] = shown
    assert halfway.planned_gpu_hours == (price and pytest.approx(price.likely.gpu_hours))
    assert 0.5 < halfway.remaining_gpu_hours / (spent - halfway.gpu_hours) < 2
    assert halfway.remaining_hours == pytest.approx(halfway.remaining_gpu_hours / 8, rel=0.01)

    halfway.jobs.append(JobProgress(2, "tp=4", "7", "queued (Priority)"))
    Console(file=(out := io.StringIO()), width=120).print(progress_view(halfway))
    for words in ("queued (Priority)", "Best so far: 9 s a step", "Likely left: "):
        assert words in out.getvalue()
    assert ("(plan: " in out.getvalue()) == bool(price)
