import dataclasses

import pytest

from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record
from nemo_tune.storage.ranking import ranked, tied_with_winner


@pytest.mark.parametrize(("runner_up", "is_tie"), [((10.3, 10.1), True), ((11.2, 11.0), False)])
def test_a_gap_within_the_noise_is_a_tie(runner_up, is_tie):
    blank = Record(0, Settings(), Settings(), "ok")
    records = [
        dataclasses.replace(blank, resolved=Settings(tp=tp), values=(time,), step_time_s=time)
        for tp, times in ((1, (10.0, 10.2)), (2, runner_up))
        for time in times
    ]
    assert bool(tied_with_winner(ranked(records, ["step_time"]))) == is_tie
