import gzip
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.cli import main
from nemo_tune.measure import Log, measure

TEXT = (
    'größe\r\nnemo-tune settings: {"tp": 2}\n'
    "\x1b[32mglobal_step: 0 | train_step_timing in s: 9.25\x1b[0m\r"
    "global_step: 1 | peak_memory_usage: 2147483648 | train_step_timing in s: 1.25\r\n"
    "global_step: 2 | peak_memory_usage: 1073741824 | train_step_timing in s: 1.75\n"
    "ValueError: größe"
).encode()


@given(st.lists(st.integers(0, len(TEXT))))
def test_chunks_may_end_anywhere(cuts):
    log, ends = Log((0, 2)), [0, *sorted(cuts), len(TEXT)]
    for start, end in itertools.pairwise(ends):
        log.feed(TEXT[start:end])
        assert set(log.step_times.values()) <= {9.25, 1.25, 1.75}
    log.close()
    assert (measure(log).step_time_s, log.steps_run, log.peak_memory_gb) == (1.5, 3, 2)
    assert (log.notes, log.fault.line) == ({"settings": {"tp": 2}}, "ValueError: größe")
    assert log.bytes_read == len(TEXT)


PIECES = [b"global_step: ", b"iteration 1/", b" train_step_timing in s: ", b"max reserved: "]
PIECES += [b"nemo-tune result: {", b"}", b"KeyError", b"1", b"9e9", b".", b"\n", b"\xff"]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=30))
def test_any_bytes_give_a_value_or_a_fault(pieces):
    log = Log((1, 2))
    log.feed(b"".join(pieces))
    log.close()
    found = measure(log)
    assert (found.fault is None) == (found.step_time_s is not None)


def test_a_long_run_is_followed_in_bounded_memory(nemo_log):
    log = Log((80, 100))
    log.feed(nemo_log(range(3000)).encode() + b"x" * 2**20)
    assert (len(log.step_times), log.steps_run) == (101, 3000)
    assert len(repr(vars(log))) < 100_000


@pytest.fixture
def command(tmp_path, capsys):
    """Runs `nemo-tune measure` on these bytes. Gives its status, its output and its errors."""

    def command(content, *flags):
        (file := tmp_path / "job.log").write_bytes(content)
        return main(["measure", str(file), *flags]), *capsys.readouterr()

    return command


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command(command, encoding):
    content = TEXT.decode().encode(encoding)
    status, printed, _ = command(content, "--steps", "1-2", "--json")
    assert status == 0
    assert json.loads(printed) == {
        "outcome": "ok",
        "step_time_s": 1.5,
        "count": 2,
        "peak_memory_gb": 2,
        "reason": "measured over 2 steps",
    }
    sentence = "1.5 s a step, the mean of 2 steps in 1–2, peak memory 2.0 GB\n"
    assert command(content, "--steps", "1-2") == (0, sentence, "")


@pytest.mark.parametrize(
    ("content", "outcome", "reason"),
    [
        (b"", "incomplete", "it has no step timing"),
        (TEXT, "failed", "ValueError"),
        (b"CUDA out of memory", "oom", "out of GPU memory"),
    ],
    ids=range(3),
)
def test_with_no_result_it_names_the_file_and_exits_with_1(command, content, outcome, reason):
    status, printed, _ = command(content, "--json")
    found = json.loads(printed)
    assert (status, found["outcome"], found["step_time_s"]) == (1, outcome, None)
    assert "job.log: " in found["reason"]
    assert reason in found["reason"]
    assert command(content)[:2] == (1, f"{outcome}: {found['reason']}\n")


def test_bad_input_exits_with_2(command, tmp_path, capsys):
    for (status, printed, error), fix in (
        (command(TEXT, "--steps", "80", "--json"), "Write them as 80-100"),
        (command(gzip.compress(TEXT)), "gunzip"),
        ((main(["measure", str(tmp_path)]), *capsys.readouterr()), "Is a directory"),
    ):
        assert (status, printed) == (2, "")
        assert fix in error
