"""The placeholders of `workload.command`."""

import re
from collections.abc import Iterable

from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.settings import spell

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.\[\]]*)\}")


def placeholders(command: Iterable[str]) -> list[str]:
    """The names in braces. Those that are no knob stay as they are: they may be a script's."""
    return list(
        dict.fromkeys(_knob(name) for word in command for name in _PLACEHOLDER.findall(word))
    )


def filled(command: Iterable[str], candidate: Candidate, steps: int) -> list[str]:
    values = {"steps": steps, "dp": candidate.dp, **candidate.resolved}
    if candidate.scenario.seq_length:
        values["seq_length"] = candidate.scenario.seq_length

    def value(match: re.Match[str]) -> str:
        name = _knob(match[1])
        if name in values:
            return spell(values[name])
        return "null" if name in KNOBS else match[0]  # a knob that is idle in this candidate

    return [_PLACEHOLDER.sub(value, word) for word in command]


def _knob(name: str) -> str:
    knob = known_knob(name)
    return knob.name if knob and name.islower() else name
