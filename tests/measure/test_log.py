import gzip
import itertools
import json
import random
from pathlib import Path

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


EVENTS = [
    "torch.OutOfMemoryError: CUDA out of memory\n",
    "UserWarning: CUDA out of memory\n",
    "Traceback (most recent call last):\nKeyError: 1\n",
    "Watchdog caught collective operation timeout\n",
    "CANCELLED DUE TO JOB REQUEUE\n",
    "RuntimeError: uncorrectable ECC error\n",
    "x" * 70_000 + " CUDA out of memory\n",
    "ValueError: " + "y " * 40_000 + "\n",
]


def eventful_log(draw, nemo_log):
    """Steps with errors, restarts, holes and losses that are not finite."""
    parts, step = [], 0
    for _ in range(draw.randrange(60)):
        loss = "nan" if draw.random() < 0.04 else 2.5
        parts.append(nemo_log([step], draw.choice([1.25, 1.5]), loss))
        step = draw.randrange(step + 4) if draw.random() < 0.04 else step + 1
        parts += draw.choices(EVENTS, k=draw.choices([0, 1, 2], [30, 1, 1])[0])
    return "".join(parts).encode()


def test_one_log_has_one_verdict_wherever_it_is_cut_and_whenever_it_is_cancelled(nemo_log, log_of):
    verdicts = set()
    for seed in range(300):
        draw = random.Random(seed)
        data = eventful_log(draw, nemo_log)
        whole, log = measure(log_of(data.decode(), (10, 15))), Log((10, 15))
        ends = [0, *sorted(draw.choices(range(len(data) + 1), k=20)), len(data)]
        for start, end in itertools.pairwise(ends):
            log.feed(data[start:end])
            if log.is_doomed or (
                log.run and log.run.furthest.number >= 15 and not measure(log).fault
            ):
                assert measure(log) == whole, seed
        log.close()
        assert measure(log) == whole, seed
        verdicts.add(whole.fault and whole.fault.cause.name)
    assert verdicts >= {None, "out_of_memory", "numerics", "collective_timeout", "short_log"}


@pytest.mark.parametrize("padding", [380, 8170])
def test_secrets_are_masked_before_any_cut(padding):
    secret = "an open sesame"
    log = Log((1, 2), lambda text: text.replace(secret, "***"))
    log.feed(f"KeyError: {'x' * 380} {secret} {'y' * padding}\n{secret}\n".encode())
    assert " *** " in log.fault.line
    assert log.tail.endswith("***\n")
    assert "sesame" not in log.tail


def test_megatrons_arguments_and_the_workers_notes():
    text = (
        " 0: ------ arguments ------\n 0:   bf16 ........ True\n"
        " 0:   data_path ... ['a', 'b']\n 0:   load ........ \n"
        " 0: --- end of arguments ---\n 0:   timer ....... 3\n"
        'nemo-tune hardware: {"gpu": "H100"}\n'
    )
    log = Log((1, 2))
    for byte in text.encode():
        log.feed(bytes([byte]))
    assert log.arguments == {"bf16": "True", "data_path": "['a', 'b']", "load": ""}
    assert log.notes == {"hardware": {"gpu": "H100"}}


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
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


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        (range(63), "42-62"),
        (range(10, 51, 10), "30-50"),
        (range(5000, 6000), "5979-5999"),
        ([*range(80), 99], "59-79"),
    ],
)
def test_it_says_which_steps_would_do(command, nemo_log, steps, advice):
    content = nemo_log(steps).encode()
    assert command(content)[1].endswith(f"Try --steps {advice}\n")
    assert command(content, "--steps", advice)[0] == 0


def test_a_log_that_starts_plainly_is_still_utf_8(command):
    assert "größe" in command(b"plain text\n" * 20_000 + TEXT)[1]


def test_a_fork_that_prints_seconds(command):
    content = (Path(__file__).parent / "logs" / "seconds-dialect.txt").read_bytes()
    assert command(content, "--steps", "5-10")[1].startswith("15.2 s a step, the mean of 6 steps")


def test_bad_input_exits_with_2(command, tmp_path, capsys):
    for (status, printed, error), fix in (
        (command(TEXT, "--steps", "80", "--json"), "Write them as 80-100"),
        (command(gzip.compress(TEXT)), "gunzip"),
        ((main(["measure", str(tmp_path)]), *capsys.readouterr()), "Is a directory"),
    ):
        assert (status, printed) == (2, "")
        assert fix in error
