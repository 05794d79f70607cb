import csv
import random
from pathlib import Path

import pytest

from nemo_tune.measure import Log, measure

OOM = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)"
AFTERMATH = "RuntimeError: Connection closed by peer\nerrors.ChildFailedError:\n"


@pytest.mark.parametrize(
    ("line", "cause", "outcome"),
    [
        (OOM, "out_of_memory", "oom"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED", "out_of_memory", "oom"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0", "host_memory", "failed"),
        ("srun: error: node1: task 0: Out Of Memory", "host_memory", "failed"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "hardware", "failed"),
        ("*** JOB 7 ON node1 CANCELLED AT 10:00 DUE TO PREEMPTION ***", "preemption", "failed"),
        ("*** JOB 7 ON node1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***", "time_limit", "incomplete"),
        (TIMEOUT, "collective_timeout", "failed"),
        ("OSError: [Errno 28] No space left on device", "disk_full", "failed"),
        ("OSError: You are trying to access a gated repo.", "model_access", "failed"),
        ("ModuleNotFoundError: No module named 'nemo'", "setup", "failed"),
        ("task.sh: line 3: python: command not found", "setup", "failed"),
        ("RuntimeError: userbuffers could not be set up", "tp_overlap", "failed"),
        ("AssertionError: 5 is not divisible by 2", "refused", "failed"),
        ("ValueError: CUDA graphs are not supported with FSDP", "refused", "failed"),
        ("AssertionError: the tokenizer must have a pad token", "crash", "failed"),
        ("RuntimeError: rmsnorm.cu:9 in launch: CUDA Error: out of memory", "out_of_memory", "oom"),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "out_of_memory", "oom"),
        ("RuntimeError: CUDA-capable device(s) is/are busy or unavailable", "hardware", "failed"),
        ("CUDA error: Invalid access of peer GPU memory over nvlink", "hardware", "failed"),
        ("nemo-tune: enroot could not import nemo:25.11", "image", "failed"),
        ("srun: error: Node failure on n2", "node_failure", "failed"),
        ("error: pyxis: container start failed with error code: 1", "image", "failed"),
        ("error: pyxis: container was not started successfully", "image", "failed"),
        ("Exception: Tensor parallel overlap: userbuffer set-up failed", "tp_overlap", "failed"),
        ("OSError: [Errno 116] Stale file handle", "file_system", "failed"),
        ("RuntimeError: Rank 3: found NaN in local grad norm", "numerics", "failed"),
        ("ValueError: set NCCL_DEBUG=INFO, and read each WARNING", "crash", "failed"),
        ("MemoryError", "crash", "failed"),
    ],
)
def test_the_cause_and_its_line_outlast_the_aftermath(nemo_log, log_of, line, cause, outcome):
    found = measure(log_of(f"{nemo_log(range(5))}{line}\n{AFTERMATH}"))
    assert (found.fault.cause.name, found.outcome, found.fault.line) == (cause, outcome, line)


@pytest.mark.parametrize("lines", [(OOM, TIMEOUT), ("KeyError: 1", OOM, "KeyError: 2")])
def test_a_job_that_ran_out_of_memory_and_hung_ran_out_of_memory(log_of, lines):
    assert measure(log_of("\n".join(lines))).outcome == "oom"


def test_what_is_no_cause(nemo_log, log_of):
    survived = "ImportError: no apex\n" + nemo_log(range(3))
    assert log_of(survived + "[NeMo W 2025] ImportError: optional\n").fault is None


def test_a_long_line_is_cut_between_words(log_of):
    line = log_of("ValueError: " + "secret " * 500).fault.line
    assert len(line) < 410
    assert set(line.split()) == {"ValueError:", "secret", "..."}


@pytest.mark.parametrize("order", [1, -1])
def test_a_crash_outweighs_the_other_ranks_network_errors(order):
    lines = [b"AssertionError: no shard\n", b"DistBackendError: NCCL: there was a network error\n"]
    log = Log((80, 100))
    log.feed(b"".join(lines[::order]))
    assert log.fault.cause.name == "crash"


@pytest.mark.parametrize(
    ("name", "cause", "quoted"),
    [
        ("nan-grad-norm", "numerics", "grad norm: nan"),
        ("sick-gpu", "hardware", "Error 802"),
        ("async-network", "network", "network error"),
        ("nccl-info-noise", "network", "unhandled system error"),
        ("nccl-oom", "out_of_memory", "Failed to CUDA calloc"),
        ("setup-as-crash", "setup", "unrecognized option '--container-image'"),
        ("signal", "crash", "SIGSEGV"),
    ],
)
def test_logs_modelled_on_bug_reports(log_of, name, cause, quoted):
    text = (Path(__file__).parent / "logs" / f"{name}.txt").read_text()
    found = measure(log_of(text, (5, 10)))
    assert (found.fault.cause.name, found.step_time_s) == (cause, None)
    assert quoted in found.fault.line


def raised(error, rank=0):
    lines = ("Traceback (most recent call last):", '  File "a.py", line 1', "    f()", error)
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


NETWORK = "DistBackendError: NCCL error: unhandled system error"
VAGUE = "DistBackendError: NCCL error: unhandled cuda error"
CHAIN = "[rank0]: The above exception was the direct cause of the following exception:\n"


@pytest.mark.parametrize(
    ("text", "cause", "quoted"),
    [
        (raised("KeyError: 1", 3) + raised("TypeError: 2", 4), "crash", "KeyError"),
        (raised("ImportError: apex") + raised("TypeError: 2"), "crash", "TypeError"),
        (raised("ImportError: te") + CHAIN + raised("TypeError: 2"), "setup", "ImportError"),
        ("ImportError: no apex\n" + raised(NETWORK), "network", "NCCL"),
        (raised(NETWORK) + "Signal 11 (SIGSEGV) received\n", "crash", "SIGSEGV"),
        (raised("KeyError: 1") + "Signal 6 (SIGABRT) received\n", "crash", "KeyError"),
        (raised("KeyError: 1", 3) + TIMEOUT, "crash", "KeyError"),
        (raised(NETWORK, 3) + TIMEOUT, "collective_timeout", "Watchdog"),
        ("NCCL WARN Cuda failure 'out of memory'\n" + raised(VAGUE), "out_of_memory", "failure"),
        ("NCCL WARN Cuda failure 'out of memory'\n" + raised("KeyError: 1"), "crash", "KeyError"),
        (raised("RuntimeError: Connection reset by peer"), "network", "reset"),
        ("nemo-tune error: GatedRepoError: 401\n", "model_access", "401"),
        ("sh: ibstat: not found\none\ntwo\nthree\n", "short_log", "no step timing"),
    ],
    ids=range(13),
)
def test_which_error_ended_the_job(log_of, text, cause, quoted):
    found = measure(log_of(text)).fault
    assert found.cause.name == cause
    assert quoted in found.line


def test_ranks_that_wait_for_a_dead_one_are_doomed(log_of):
    assert not log_of(raised("KeyError: 1")).is_doomed
    assert log_of(raised("KeyError: 1") + TIMEOUT).is_doomed


HARMLESS = [
    "n1:7:7 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open: No such file or directory",
    "n1:7:7 [0] NCCL WARN Cuda failure 'out of memory'",
    "/usr/local/set_nccl_env.sh: line 16: lspci: command not found",
    "Could not import zarr: ModuleNotFoundError: No module named 'zarr'",
    "[NeMo W 2026-01-01 10:00:00 zarr:57] `zarr` distributed checkpoint backend is deprecated.",
    "Import of quick_gelu from megatron.core.activations failed with: Traceback (most recent call"
    ' last):\n  File "import_utils.py", line 319, in safe_import_from\n    return getattr(a, b)\n'
    "AttributeError: module 'megatron.core.activations' has no attribute 'quick_gelu'\n",
    "conv.py:456: UserWarning: Plan failed with an OutOfMemoryError: CUDA out of memory.",
    "[NeMo W 2026-01-01 10:00:00 nemo_logging:405] A plan failed:\n    CUDA out of memory.",
    "[rank2]:[W301 10:00:00.1 CUDACachingAllocator.cpp:1] CUDA out of memory, freeing the cache",
    "[rank2]:     except torch.OutOfMemoryError:",
    "Lower the batch size if you see CUDA out of memory",
    "+ export UB_SKIPMC=1",
    "Caught OutOfMemoryError: retrying with a smaller workspace",
    "Exception ignored in: <function A.__del__>\n" + raised("OSError: [Errno 9] Bad file"),
]


@pytest.mark.parametrize("harmless", HARMLESS, ids=range(len(HARMLESS)))
def test_a_harmless_line_is_no_cause_and_hides_none(log_of, harmless):
    assert log_of(harmless).fault is None
    for text in (f"{harmless}\n{raised('KeyError: 1')}", raised("KeyError: 1") + harmless):
        assert log_of(text).fault.line == "[rank0]: KeyError: 1"


@pytest.mark.parametrize(
    ("count", "places"),
    [
        pytest.param(3, 3, marks=pytest.mark.slow),
        pytest.param(len(HARMLESS), 60, marks=pytest.mark.exhaustive),
    ],
)
def test_harmless_lines_change_nothing_in_real_logs(shared, log_of, count, places):
    """Each line goes in everywhere at once, and then alone: at either end and at seeded places."""
    with (shared / "logs" / "expected.csv").open() as table:
        rows = list(csv.DictReader(table))
    draw = random.Random(0)
    for row in rows:
        lines = (shared / "logs" / row["file"]).read_text().splitlines()
        window = tuple(map(int, row["window"].split("-")))
        expected = measure(log_of("\n".join([*lines, ""]), window))
        assert expected.step_time_s == pytest.approx(float(row["mean_s"]), rel=1e-5)
        for harmless in draw.sample(HARMLESS, count):
            spots = [0, len(lines), *draw.choices(range(len(lines)), k=places - 2)]
            texts = ["\n".join([*lines[:at], harmless, *lines[at:], ""]) for at in spots]
            for text in (f"\n{harmless}\n".join(["", *lines, ""]), *texts):
                log = log_of(text, window)
                assert (log.fault, measure(log)) == (None, expected), (row["file"], harmless)
