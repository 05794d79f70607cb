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


def test_a_restart_warms_up_again(nemo_log, log_of):
    crashed = nemo_log(range(96), 3) + "RuntimeError: a crash\n"
    found = measure(log_of(crashed + nemo_log([85], 60) + nemo_log(range(86, 101), 1)))
    assert (found.step_time_s, found.count) == ((5 * 3 + 15 * 1) / 20, 20)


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
