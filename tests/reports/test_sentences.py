import json

import pytest

from nemo_tune.findings import Kind, finding
from nemo_tune.reports.sentences import sentence

FACTS = {
    **dict.fromkeys(["trial", "slow", "fast", "runs", "share", "mfu", "calm_s"], 2),
    **dict.fromkeys(["reason", "before", "now", "gpu", "other_gpu", "settings", "text"], "{x}"),
    **dict.fromkeys(["trials", "calm_trials", "step_times_s"], range(12)),
    **dict.fromkeys(["nodes", "switches"], ("a", "b")),
    "cause": "crash",
}


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_has_words_once_it_is_stored(kind):
    stored = json.loads(json.dumps(finding(kind, **FACTS), default=list))
    said = sentence(stored)
    assert said and "[" not in said
