import pytest

from nemo_tune.measure import Log, measure
from nemo_tune.measure.causes import signature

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
        ("AssertionError: 5 is not divisible by 2", "crash", "failed"),
        ("MemoryError", "crash", "failed"),
    ],
)
def test_the_cause_and_its_line_outlast_the_aftermath(nemo_log, log_of, line, cause, outcome):
    found = measure(log_of(f"{nemo_log(range(5))}{line}\n{AFTERMATH}"))
    assert (found.fault.cause.name, found.outcome, found.fault.line) == (cause, outcome, line)


@pytest.mark.parametrize("lines", [(OOM, TIMEOUT), (TIMEOUT, OOM, "KeyError: 1")])
def test_a_job_that_ran_out_of_memory_and_hung_ran_out_of_memory(log_of, lines):
    assert measure(log_of("\n".join(lines))).outcome == "oom"


def test_what_is_no_cause(nemo_log, log_of):
    survived = "ImportError: no apex\n" + nemo_log(range(3))
    assert log_of(survived + "[NeMo W 2025] ImportError: optional\n").fault is None


def test_a_long_line_is_cut_between_words(log_of):
    line = log_of("ValueError: " + "secret " * 500).fault.line
    assert len(line) < 410
    assert set(line.split()) == {"ValueError:", "secret", "..."}


def test_a_signature_ignores_what_differs_between_jobs():
    one = signature("[rank0]: KeyError: 'a' at 0x7f01 on node 3")
    assert one == signature("5: [rank5]: KeyError: 'a' at 0x7fff on node 12")
    assert one != signature("[rank0]: KeyError: 'b' at 0x7f01 on node 3")


@pytest.mark.parametrize("order", [1, -1])
def test_a_crash_outweighs_the_other_ranks_network_errors(order):
    lines = [b"AssertionError: no shard\n", b"DistBackendError: NCCL: there was a network error\n"]
    log = Log((80, 100))
    log.feed(b"".join(lines[::order]))
    assert log.fault.cause.name == "crash"
