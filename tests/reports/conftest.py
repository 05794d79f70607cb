import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

from nemo_tune.run import run_study
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from nemo_tune.storage import Record, StoredStudy, StudyState
from tests.studies import lacking

TABLE = """\
tp,micro_batch_size,precision,status,step_time_s,peak_memory_gb
1,1,bf16,ok,12.0,60
2,1,bf16,ok,9.0,40
2,1,fp8,ok,8.0,45
4,1,bf16,ok,30.0,25
1,2,bf16,oom,,
2,2,fp8,failed,,
"""
# Its step time is its tp. With tp 4 it dies, and its last words are markup.
TRAINER = """\
import sys
tp, steps = int(sys.argv[1]), int(sys.argv[2])
if tp == 4:
    sys.exit("ValueError: </script><script>window.hacked = 1</script><img src=//x.invalid>")
for step in range(steps):
    print(f"Training epoch 0, iteration {step}/{steps} | global_step: {step} "
          f"| train_step_timing in s: {tp}")
"""
SIZES = """\
nodes,tp,status,step_time_s,peak_memory_gb
1,1,ok,16,75
1,2,ok,20,50
2,1,ok,11,70
2,2,ok,10,45
4,1,ok,8,65
4,2,ok,9,40
"""
REPLAYED = """\
workload: {recipe: llama3_8b, global_batch_size: 128}
cluster: {executor: replay, table: table.csv, gpu: h100}
search: {sampler: grid, early_stop: false}
"""
SIZED = """\
workload: {recipe: llama3_8b, seq_length: 8192, global_batch_size: 128, tokens: 300B}
cluster: {executor: replay, table: table.csv, gpu: h100, nodes: 4, price_per_gpu_hour: 2}
search: {sampler: grid, early_stop: false, best_for_each: nodes, start_with: {nodes: 4, tp: 2}}
"""
UNRULY = f"""\
name: "=</title><script>window.hacked = 1</script>"
workload: {{command: ["{sys.executable}", train.py, "{{tp}}", "{{steps}}"]}}
cluster: {{gpus_per_node: 4, poll: 0.1}}
space:
  tp: [1, 4]
  env.NOTE: ['=1+1', '<a href="//x.invalid">it''s</a>']
search: {{sampler: grid, early_stop: false}}
"""


def run_in(folder, study, files):
    for name, text in {"study.yaml": study, **files}.items():
        (folder / name).write_text(text)
    run_study(read(folder / "study.yaml"))
    return folder / "study.yaml"


@pytest.fixture(scope="session")
def replayed(tmp_path_factory):
    """The file of a replay study that has run."""
    return run_in(tmp_path_factory.mktemp("replayed"), REPLAYED, {"table.csv": TABLE})


@pytest.fixture(scope="session")
def sized(tmp_path_factory):
    """The file of a replay study with a winner for 1, 2 and 4 nodes, and a long run."""
    return run_in(tmp_path_factory.mktemp("sized"), SIZED, {"table.csv": SIZES})


@pytest.fixture(scope="session")
def unruly(tmp_path_factory):
    """The file of a command study that has run, with markup and a formula in the user's text."""
    return run_in(tmp_path_factory.mktemp("unruly"), UNRULY, {"train.py": TRAINER})


@pytest.fixture
def trial():
    """Makes a record. With a step time it is `ok`."""

    def make(step_time_s=None, settings=None, **fields):
        settings = Settings(settings or {"tp": 1})
        if step_time_s:
            fields = {"outcome": "ok", "values": (step_time_s,), "spread_s": 0.01} | fields
        return Record(0, settings, settings, step_time_s=step_time_s, job_id="7", **fields)

    return make


@pytest.fixture
def study_of():
    """Makes a stored study of a recipe on H100s, and numbers its records."""

    def make(*records, name="demo", cluster=None, workload=None, **state):
        cluster = cluster or {"executor": "slurm", "gpu": "h100"}
        spec = read({"workload": workload or {"recipe": "llama3_8b"}, "cluster": cluster})
        numbered = [Record(**vars(record) | {"number": n}) for n, record in enumerate(records)]
        return StoredStudy(name, StudyState(spec=spec.model_dump(mode="json"), **state), numbered)

    return make


@pytest.fixture(scope="module")  # Playwright holds an event loop, which other tests may want
def browser():
    if not (chromium := shutil.which("chromium")):
        lacking("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A page that lists its errors and its requests."""
    page = browser.new_page()
    page.errors, page.urls = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.urls.append(request.url))
    yield page
    page.close()
