import pytest

from nemo_tune.noise import Mean, gap_between


@pytest.mark.parametrize(
    ("runs", "others", "is_noise"),
    [
        ([Mean(10.3), Mean(10.1)], [Mean(10.0), Mean(10.2)], True),
        ([Mean(11.2), Mean(11.0)], [Mean(10.0), Mean(10.2)], False),
        ([Mean(10.4)], [Mean(10.0), Mean(10.2)], True),  # the other's repeats tell its noise too
        ([Mean(10.2, 0.01)], [Mean(10.0, 0.01)], True),
        ([Mean(10.2, 0.001)], [Mean(10.0, 0.001)], False),
        ([Mean(-10.0)], [Mean(-10.2), Mean(-10.0)], True),
        ([Mean(1.0)], [Mean(0.0), Mean(0.0)], False),
    ],
)
def test_a_gap_is_noise_by_the_steps_or_by_repeated_runs(runs, others, is_noise):
    gap = gap_between(runs, others)
    assert gap.size > 0
    assert (gap.least() < 0) == is_noise
