"""What the belief learns of a cluster from its results."""

import numpy as np

from nemo_tune.search.belief import Prior, Reading, Scale, belief_of


def chance_of_a_fifth_faster(values):
    """For one more row, which differs from those that ran in nothing that the prior knows."""
    rows = len(values) + 1
    flat = np.zeros((rows, 1))
    prior = Prior(np.zeros(rows), True, flat, flat, np.full(rows, 0.06), np.full(rows, 0.01))
    results = [Reading(row, value, 0.01) for row, value in enumerate(values)]
    return belief_of(Scale(np.zeros(rows)), [prior], results).chance_below(-0.2)[-1]


def test_erratic_results_leave_a_chance_that_steady_ones_do_not():
    assert chance_of_a_fifth_faster([0.01, -0.01, 0.0, 0.01]) < 0.001
    assert chance_of_a_fifth_faster([0.15, -0.15, 0.1, -0.1]) > 0.01
