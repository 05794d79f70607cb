import pytest

from nemo_tune.measure import measure


@pytest.mark.parametrize(
    ("steps", "window", "mean_s", "count"),
    [
        (range(101), (80, 100), 91, 21),
        (range(500), (80, 100), 91, 21),
        (range(100), (80, 100), 90.5, 20),
        (range(0, 101, 10), (80, 100), 91, 3),
        (range(80, 101), (80, 100), 91.5, 20),
        (range(5), (0, 4), 3.5, 4),
        (range(1, 5), (0, 4), 4, 3),
    ],
)
def test_the_mean_of_the_window_without_the_first_timed_step(
    nemo_log, log_of, steps, window, mean_s, count
):
    found = measure(log_of(nemo_log(steps), window))
    assert (found.outcome, found.step_time_s, found.count) == ("ok", mean_s, count)


@pytest.mark.parametrize("steps", [range(99), range(20), range(81, 101), range(200, 300), [0, 200]])
def test_no_other_steps_stand_in(nemo_log, log_of, steps):
    found = measure(log_of(nemo_log(steps)))
    assert (found.outcome, found.step_time_s, found.count) == ("incomplete", None, 0)
    assert f"it has steps {steps[0]}–{steps[-1]}, and the window is 80–100" in str(found.fault)


def test_of_a_step_printed_twice_the_later_counts(nemo_log, log_of):
    found = measure(
        log_of(nemo_log(range(91), 1) + nemo_log([90], 22) + nemo_log(range(91, 101), 1))
    )
    assert (found.step_time_s, found.count) == (2, 21)


REQUEUED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO JOB REQUEUE ***\n"


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([(range(80), 1), ([99], 0.1)], "it has steps 0–99 with none between 79 and 99"),
        ([(range(90), 1), (range(91, 101), 1)], "none between 89 and 91"),
        ([(range(0, 81, 10), 1), ([100], 1)], "none between 80 and 100"),
        ([(range(100), 1), (range(90), 3)], "its last run has steps 0–89"),
        ([(range(90), 1), REQUEUED, ([90], 60), (range(91, 101), 1)], "run has steps 90–100"),
        ([(range(96), 3), "KeyError: 1\n", (range(85, 101), 3)], "run has steps 85–100"),
        ([(range(90), 1), "Restored all states from a\n", (range(90, 101), 1)], "steps 90–100"),
        ([(range(96), 3), ([85], 60), (range(86, 101), 3)], "run has steps 85–100"),
        ([(range(99), 12.5), "global_step: 99 | train_step_timing in s: 1"], "steps 0–98"),
        ([(range(99), 12.5), "global_step: 99 | train_step_timing in s: 1srun: x\n"], "0–98"),
        ([(range(100), 1), "CUDA out of memory\n"], "out of GPU memory"),
    ],
    ids=range(11),
)
def test_a_window_that_is_not_whole_and_of_one_run_has_no_value(nemo_log, log_of, parts, said):
    found = measure(log_of("".join(p if isinstance(p, str) else nemo_log(*p) for p in parts)))
    assert found.step_time_s is None
    assert said in str(found.fault)


def test_a_restart_before_the_window_warms_up_again(nemo_log, log_of):
    crashed = nemo_log(range(96), 3) + "RuntimeError: a crash\n"
    found = measure(log_of(crashed + nemo_log([80], 60) + nemo_log(range(81, 101), 1)))
    assert (found.step_time_s, found.count) == (1, 20)


def test_a_last_line_with_no_newline_counts_if_it_looks_whole(nemo_log, log_of):
    assert measure(log_of(nemo_log(range(101), 12.5).rstrip())).count == 21


def test_a_run_that_says_it_ends_at_99_may_crash_afterwards(nemo_log, log_of):
    text = nemo_log(range(100), 2).replace("/100", "/99") + "KeyError: 1\n"
    assert measure(log_of(text)).step_time_s == 2


def test_ranks_that_flush_in_blocks_are_one_run(nemo_log, log_of):
    blocks = (range(86), range(86, 96), range(96, 101))
    assert measure(log_of("".join(nemo_log(block) * 2 for block in blocks))).count == 21


def test_a_stall_moves_the_mean(nemo_log, log_of):
    found = measure(log_of(nemo_log(range(100), 1) + nemo_log([100], 22)))
    assert found.step_time_s == 2


@pytest.mark.parametrize(("steps", "is_doomed"), [(20, False), (31, True)])
def test_only_a_long_divergence_before_the_window_is_fatal(nemo_log, log_of, steps, is_doomed):
    log = log_of(nemo_log(range(steps), loss="nan"))
    assert (log.is_doomed, measure(log).fault.cause.name) == (is_doomed, "numerics")


def test_ranks_that_print_out_of_order_lose_no_step(nemo_log, log_of):
    found = measure(log_of(nemo_log(n + lead for n in range(101) for lead in (1, 0))))
    assert (found.step_time_s, found.count) == (91, 21)


def test_the_spread(nemo_log, log_of):
    assert measure(log_of(nemo_log(range(3)), (1, 2))).spread_s == 0.5


def test_a_crash_after_the_window_keeps_the_result(nemo_log, log_of):
    assert measure(log_of(nemo_log(range(101)) + "CUDA out of memory\n")).step_time_s == 91


@pytest.mark.parametrize(("step", "outcome"), [(3, "ok"), (90, "failed"), (100, "failed")])
def test_a_loss_that_is_not_finite(nemo_log, log_of, step, outcome):
    text = nemo_log(range(step)) + nemo_log([step], loss="nan") + nemo_log(range(step + 1, 101))
    assert measure(log_of(text)).outcome == outcome


def test_settings_that_did_not_take_effect_void_a_whole_window(nemo_log, log_of):
    found = measure(log_of("nemo-tune void: tp is 1, not 2\n" + nemo_log(range(101))))
    assert (found.outcome, found.step_time_s) == ("void", None)


def flat(step):
    return 11.94 + step % 4 * 0.002


@pytest.mark.parametrize(
    ("loss", "last_with_gradient", "learning_rate", "start", "trains"),
    [
        pytest.param(flat, 0, 3e-4, "", False, id="never had a gradient"),
        pytest.param(lambda n: max(7, 12 - n), 4, 3e-4, "", False, id="lost it"),
        pytest.param(lambda n: 0, 0, 3e-4, "", False, id="every token is masked"),
        pytest.param(lambda n: flat(n) - 0.02 * n, 0, 3e-4, "", True, id="its loss falls"),
        pytest.param(flat, 6, 3e-4, "", True, id="a gradient in the window"),
        pytest.param(flat, 0, 2e-8, "", True, id="early in a warm-up"),
        pytest.param(lambda n: 0.001, 0, 3e-4, "", True, id="converged"),
        pytest.param(flat, 0, 3e-4, "-- arguments --\n clip_grad ... 0.0\n", True, id="no clip"),
    ],
)
def test_a_run_that_does_not_train_has_no_value(
    log_of, loss, last_with_gradient, learning_rate, start, trains
):
    text = start + "".join(
        f" iteration {n}/ 100 | elapsed time per iteration (ms): 900 | learning rate: "
        f"{learning_rate:E} | lm loss: {loss(n):E} | loss scale: 1.0 | "
        f"grad norm: {n <= last_with_gradient:.3f} |\n"
        for n in range(1, 13)
    )
    log = log_of(text, (5, 10))
    found = measure(log)
    assert found.step_time_s == (pytest.approx(0.9) if trains else None)
    assert trains or (found.fault.cause.name == "no_training" and log.is_doomed)
