"""The verdict on whole studies: the right winner, true figures, and its changes by name."""

import json
import shlex
import subprocess

import optuna
import pytest

import nemo_tune
from nemo_tune.cli import main
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.reports.comparison import compare
from nemo_tune.reports.export import export, export_notes
from nemo_tune.reports.snapshot import Snapshot
from nemo_tune.reports.summary import summary_data
from nemo_tune.run import run_study
from nemo_tune.run.suite import refuse_if_other_runs, taking_turn
from nemo_tune.spec import read
from nemo_tune.spec.secrets import secrets_in
from nemo_tune.storage import read_study
from tests.reports.test_summary import said

KEY, TOKEN = "00000000fa4e00000000fa4e00000000fa4e0000", "hf_FAKEfakeFAKEfakeFAKEfakeFAKEfake00"
WORK = {"command": "train", "seq_length": 4096, "global_batch_size": 64, "tokens": "1T"}


def replay(folder, table, **sections):
    (folder / "table.csv").write_text(table)
    cluster = {"executor": "replay", "table": str(folder / "table.csv"), "gpu": "h100"}
    study = {"cluster": cluster | sections.pop("cluster", {}), "output": str(folder / "out")}
    search = {"sampler": "grid", "early_stop": False} | sections.pop("search", {})
    return read(study | {"name": "s", "search": search} | sections)


@pytest.fixture
def timed(trial):
    """Makes a measured record of steps that take `usual_s`, but for those in `stalls`."""

    def make(usual_s, stalls=None, settings=None, **fields):
        times = dict.fromkeys(range(101), usual_s) | (stalls or {})
        window = [times[step] for step in range(80, 101)]
        mean_s = sum(window) / 21
        spread_s = (sum((time - mean_s) ** 2 for time in window) / 21) ** 0.5
        fields |= {"step_times": times, "steps_counted": 21, "spread_s": spread_s, "gpus": 8}
        return trial(mean_s, settings, tokens_per_second_per_gpu=1000 / mean_s, **fields)

    return make


def test_every_view_names_the_winner_with_room(tmp_path):
    table = "micro_batch_size,status,step_time_s,peak_memory_gb\n1,ok,1.005,55\n2,ok,1.0,79.2\n"
    found = nemo_tune.optimize(spec := replay(tmp_path, table))
    study = read_study(spec)
    assert study.winner.settings == found.best_params == {"micro_batch_size": 1}
    assert Snapshot(study, found.trials).storage.get_best_trial(0).number == study.winner.number
    plain = optuna.load_study(study_name="s", storage=spec.storage_url)
    assert plain.user_attrs["winner"] == study.winner.number
    assert "but not by the 3% that a nearly full GPU must gain" in said(study)


def test_changes_are_named_everywhere(replayed):
    study = read_study(spec := read(replayed))
    change = {"knob": "precision", "from": "bf16", "to": "fp8", "affects": "numerics"}
    assert summary_data(study)["changes"] == [change]
    assert json.loads(export(study, spec, "json"))[study.winner.number]["changes"] == [change]
    assert export(study, spec, "csv").splitlines()[study.winner.number + 1].endswith(",precision")
    for text in (said(study), " ".join(export_notes(study, spec))):
        assert "changes the numerics (precision bf16 to fp8)" in text
    assert "`nemo-tune verify` trains the export beside your own job, for about" in said(study)


def test_a_winner_that_loses_the_check_for_nan_says_so(study_of, trial):
    graph = {"cuda_graphs": True, "cuda_graph_scope": "step"}
    assert "cannot check for NaN" in said(study_of(trial(1.0, graph)))
    assert "NaN" not in said(study_of(trial(1.0, graph), defaults=graph))


@pytest.mark.parametrize("load", ["", "--load /run"])
def test_a_layout_is_a_change_only_for_a_run_under_way(study_of, trial, load):
    line = "python pretrain_gpt.py --num-layers 8 --hidden-size 64 --num-attention-heads 4 --bf16 "
    workload = {"framework": "megatron", "command": f"{line} --use-distributed-optimizer {load}"}
    study = study_of(trial(1.0, {"tp": 2}), workload=workload, defaults={"tp": 1})
    change = {"knob": "tp", "from": 1, "to": 2, "affects": "checkpoint"}
    assert summary_data(study)["changes"] == ([change] if load else [])
    notes = export_notes(study, read({"workload": workload}))
    assert ("--dist-ckpt-optim-fully-reshardable" in "".join(notes[:1])) == bool(load)


def test_the_metric_follows_a_sweep_of_the_batch(tmp_path):
    table = "global_batch_size,status,step_time_s\n32,ok,1\n256,ok,4\n"
    study = run_study(replay(tmp_path, table, workload={"seq_length": 4096}))
    assert study.winner.settings == {"global_batch_size": 256}


@pytest.mark.parametrize(
    ("more", "metric"),
    [
        ({"space": {"nodes": [1, 2]}}, "tokens_per_second_per_gpu"),
        ({"space": {"gbs": [32, 64]}}, "tokens_per_second_per_gpu"),
        ({"search": {"start_with": {"global_batch_size": 32}}}, "tokens_per_second_per_gpu"),
        ({"space": {"nodes": [1, 2]}, "search": {"best_for_each": "nodes"}}, "step_time"),
        ({"space": {"gbs": [32, 64]}, "objective": {"metric": "step_time"}}, "step_time"),
        ({}, "step_time"),
    ],
)
def test_the_default_metric(more, metric):
    cluster = {"executor": "slurm", "nodes": 2}
    spec = read({"workload": WORK, "cluster": cluster, "space": {}} | more)
    assert build_space(spec).spec.objective.metric == (metric,)


def test_a_group_without_a_winner_says_why(tmp_path):
    table = "nodes,tp,status,step_time_s\n1,1,oom,\n1,2,oom,\n2,1,ok,4\n3,1,ok,3\n4,1,ok,2\n"
    more = {"search": {"best_for_each": "nodes"}, "constraints": "nodes != 3"}
    study = run_study(replay(tmp_path, table, cluster={"nodes": 4}, **more))
    one, two, three, _ = summary_data(study)["best_for_each"]
    assert (one["for"], one["trial"], one["reason"]) == ({"nodes": 1}, None, "No result: 2 oom.")
    assert one.keys() >= two.keys() and "no candidate was valid" in three["reason"]
    assert "No result: 2 oom." in said(study)


@pytest.mark.parametrize(
    ("start", "won", "speed_up"),
    [
        ({90: 30.0}, {}, "1.11"),
        ({}, {90: 2.0}, "1.11"),
        ({20: 22.0, 55: 22.0, 90: 22.0}, {}, "2.22"),
    ],
)
def test_only_stalls_that_keep_coming_are_in_the_figures(study_of, timed, start, won, speed_up):
    records = timed(1.0, start, role="requested"), timed(0.9, won, {"tp": 2})
    study = study_of(*records, workload=WORK)
    data = summary_data(study)
    assert f"Speed-up {speed_up}×" in said(study)
    days = [result["long_run"]["days"] for result in (*data["starts"], data["winner"])]
    assert f"{days[0] / days[1]:.2f}" == speed_up


def test_a_screened_start_gives_an_approximate_speed_up(study_of, trial, timed):
    start = trial(outcome="stopped", screened_step_time_s=1.5, role="requested", gpus=8)
    study = study_of(start, timed(1.0, settings={"tp": 2}), workload=WORK)
    [data] = summary_data(study)["starts"]
    assert data["approximate"] and data["tokens_per_second_per_gpu"] == pytest.approx(1000 / 1.5)
    assert "Speed-up about 1.50×" in said(study) and "(from a screen)" in said(study)


@pytest.mark.parametrize(
    ("every", "stall_s", "verdict"), [(7, 10.0, "slower"), (10, 4.0, "slower"), (90, 10.0, "same")]
)
def test_stalls_that_keep_coming_are_slower(study_of, timed, every, stall_s, verdict):
    stalled = timed(1.0, dict.fromkeys(range(0, 101, every), stall_s))
    studies = [study_of(record, workload=WORK) for record in (timed(1.0), stalled)]
    assert compare(studies)[1].verdict == verdict


@pytest.mark.parametrize(
    "other",
    [{"expert_ffn_hidden": 768}, {"expert_layers": 2}, {"head_size": 128}, {"mtp_layers": 1}],
)
def test_a_model_with_other_work_is_refused(study_of, timed, other):
    model = {"layers": 8, "hidden": 1024, "ffn_hidden": 1024, "heads": 16, "experts": 8}
    spelled = {"expert_ffn_hidden": 1024, "expert_layers": 8, "head_size": 64}
    first, same, unlike = (
        study_of(timed(1.0), workload=WORK | {"model": model | sizes})
        for sizes in ({}, spelled, other)
    )
    assert compare([first, same])[1].verdict == "same"
    with pytest.raises(InputError, match=next(iter(other))):
        compare([first, unlike])


def test_a_secret_in_a_command_reaches_the_job_and_no_file(tmp_path):
    (tmp_path / "job.sh").write_text(
        '[ ${#WANDB_API_KEY} = 40 ] && [ ${#2} = 37 ] && [ "$3" = "a \\$b" ] || exit 3\n'
        'for i in $(seq 0 100); do echo "global_step: $i | train_step_timing in s: 1.0"; done\n'
    )
    command = f"env WANDB_API_KEY={KEY} bash job.sh --hf-token {TOKEN} 'a $b'"
    (file := tmp_path / "s.yaml").write_text(json.dumps({"workload": {"command": command}}))
    assert main(["optimize", str(file)]) == 0
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    assert not [p for p in files for secret in (KEY, TOKEN) if secret.encode() in p.read_bytes()]
    line = export(read_study(spec := read(file)), spec, "overrides")
    for variables, status in ((spec.cluster.secret_env(), 0), ({}, 127)):
        exported = [f"{name}={value}" for name, value in variables.items()]
        run = subprocess.run(
            ["env", *exported, "bash", "-c", line], cwd=tmp_path, capture_output=True
        )
        assert run.returncode == status


@pytest.mark.parametrize(
    ("line", "secrets"),
    [
        (f"train --wandb-api-key={KEY}", [KEY]),
        (f"bash -c 'export MY_KEY=\"{KEY}\"; train'", [KEY]),
        (
            "train --db postgres://me:hunter22@host/db --password swordfish",
            ["swordfish", "hunter22"],
        ),
        (f"login {TOKEN}", [TOKEN]),
        ("train --tokenizer-type GPT2BPETokenizer --eos-token '<|endoftext|>' --key content", []),
        ("train --api-key-file keys.txt --secret /run/key --hf-token $HF_TOKEN", []),
    ],
)
def test_which_words_are_secrets(line, secrets):
    assert secrets_in(shlex.split(line)) == secrets


def test_a_secret_in_a_recipes_override_is_refused():
    workload = {"recipe": "llama3_8b", "overrides": {"data.hf_token": TOKEN}}
    with pytest.raises(InputError, match=r"data.hf_token holds a secret") as refusal:
        read({"workload": workload})
    assert TOKEN not in str(refusal.value)


def test_stop_on_another_study_of_a_suite_names_the_one_that_runs(tmp_path):
    suite = [read({"name": name, "workload": WORK, "output": str(tmp_path)}) for name in "abc"]
    with taking_turn(suite[1], tmp_path / "b.yaml", suite):
        refuse_if_other_runs(suite[1])
        for other in suite[::2]:
            with pytest.raises(StudyError, match=r"running b.*stop \S+b.yaml"):
                refuse_if_other_runs(other)
    refuse_if_other_runs(suite[0])
