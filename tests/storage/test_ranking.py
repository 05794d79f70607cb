"""Which trials count, and the standings that they make."""

from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy, StudyState


def test_each_list_of_trials_narrows_the_one_before():
    def measured(time_s):
        return {"outcome": "ok", "values": (time_s,), "step_time_s": time_s}

    trials = [
        (1, {"outcome": "invalid"}),
        (2, {"outcome": "cancelled"}),
        (2, {"outcome": "failed", "blame": "setup"}),  # retryable
        (2, measured(9.0)),  # spoiled
        (3, measured(1.0)),  # outside
        (2, {"outcome": "stopped", "screened_step_time_s": 1.5}),
        (2, measured(2.0)),
        (2, measured(3.0)),
        (4, {"outcome": "stopped", "screened_step_time_s": 4.0}),
    ]
    records = [Record(n, Settings(), Settings(tp=tp), **own) for n, (tp, own) in enumerate(trials)]
    study = StoredStudy("s", StudyState(retryable=[2], spoiled=[3], outside=[4]), records)
    assert study.attempts == records[2:]
    assert study.counted == records[4:]
    assert study.contenders == records[5:]
    assert [(s.number, s.step_time_s) for s in study.standings] == [(6, 2.5)]
    assert [(s.number, s.step_time_s) for s in study.screened] == [(8, 4.0)]
