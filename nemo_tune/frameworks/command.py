"""Any script: each knob's value, or the words that stand for it, replace its name in braces."""

import dataclasses
import difflib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.nemo.paths import PATHS  # a knob may go by its NeMo path here too
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices
from nemo_tune.space.knobs import KNOBS, Knob, known_knob
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings, spell, variables_in
from nemo_tune.spec.document import Unquoted
from nemo_tune.spec.secrets import COMMAND_SECRET

Words = Mapping[str, Mapping[str, Sequence[str]]]  # knob, then value: the words that stand for it

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.\[\]]*)\}")
_SECRET = re.compile(rf"\$\{{({COMMAND_SECRET}\d+)\}}")
_DERIVED = ("steps", "dp", "seq_length")
_LIKENESS = 0.8  # of a mistyped name and the right one
_SURE_LIKENESS = 0.92  # one wrong letter in a long name. {step} may be a script's own


class Command(Framework):
    """A replay that names no recipe is one too, with no words to run."""

    title = "command"
    rules = RULES

    def scenario(self, description: Description | None = None) -> Scenario:
        own = {name for name in self._placeholders() if name not in (*KNOBS, *_DERIVED)}
        paths = dataclasses.replace(PATHS, own=frozenset(n for n in own if n.isidentifier()))
        return scenario_of(self.spec, paths)

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        knobs = (KNOBS[name] for name in self._placeholders() if name in KNOBS)
        space = {knob.name: "auto" for knob in knobs if knob.auto and knob.name != "nodes"}
        return space | {name: [*map(Unquoted, values)] for name, values in self._words().items()}

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        words, placeholders = self._words(), self._placeholders()
        for name, meant in self._slips(choices).items():
            is_swept = len(choices.get(meant, ())) > 1
            is_near = difflib.SequenceMatcher(None, name, meant).ratio() >= _SURE_LIKENESS
            is_sure = (is_swept or is_near) and meant not in (*placeholders, "nodes", *_DERIVED)
            if is_sure:
                problem = f"has {{{name}}}, which is not a knob. Did you mean {{{meant}}}?"
                raise self.spec.error(("workload", "command"), problem)
        for name in placeholders:
            if name in (*KNOBS, *words) and name not in {*choices, *scenario.defaults, "nodes"}:
                problem = f"has {{{name}}}, which has no value. Add {name} to space."
                raise self.spec.error(("workload", "command"), problem)
            for value in map(spell, choices.get(name, ()) if name in words else ()):
                if value not in words[name]:
                    problem = f'has no words for {name} {value}. Add them, or {value}: "" for none.'
                    raise self.spec.error(("workload", "words"), problem)

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        if not self.spec.workload.command:
            return []
        used = {*self._placeholders(), "nodes"}
        if "seq_length" in used:
            used |= {path for path, size in scenario.paths.sizes.items() if size == "seq_length"}
        return [
            f"The command's {{{name}}} stays as it is. Did you mean {{{meant}}}?"
            for name, meant in self._slips(choices).items()
        ] + [
            f"The command has no {{{knob}}}, so that knob may change nothing."
            for knob, values in choices.items()
            if len(values) > 1 and knob not in used and not knob.startswith("env.")
        ]

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        if not candidate:  # the job only tries the set-up
            return ["true"]
        words = filled(job.workload["command"] or (), candidate, job.steps, self._words())
        if any(map(_SECRET.search, words)):
            return ["bash", "-c", f"exec -- {_shell_line(words)}"]
        return words

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        variables = [f"{k}={shlex.quote(v)}" for k, v in variables_in(job.settings).items()]
        candidate = candidate_of(Settings(job.settings), self.scenario())
        stored: Mapping[str, Any] = job.workload
        words = {
            _knob(name): _spelled(name, given) for name, given in stored.get("words", {}).items()
        }
        command = filled(job.workload["command"] or (), candidate, job.steps, words)
        return " ".join([*variables, _shell_line(command)])

    def _placeholders(self) -> list[str]:
        """The names in braces. Those that are no knob stay as they are: they may be a script's."""
        words = self.spec.workload.command or ()
        return list(dict.fromkeys(_knob(n) for word in words for n in _PLACEHOLDER.findall(word)))

    def _words(self) -> Words:
        words = {}
        for name, given in self.spec.workload.words.items():
            try:
                if _knob(name) not in {*self._placeholders()} - {*_DERIVED}:
                    raise ValueError(f"is no knob of the command. Put {{{name}}} in the command.")
                words[_knob(name)] = _spelled(name, given)
            except ValueError as error:
                raise self.spec.error(("workload", "words", name), str(error)) from None
        return words

    def _slips(self, choices: Choices) -> dict[str, str]:
        """The names in braces that nothing fills, each with the name that it looks like."""
        known = [*choices, *KNOBS, *_DERIVED]
        text = " ".join(self.spec.workload.command or ())
        return {
            name: close[0]
            for name in self._placeholders()
            if name not in (*known, *self.spec.workload.words) and f"${{{name}}}" not in text
            if (close := difflib.get_close_matches(name.lower(), known, 1, _LIKENESS))
        }


def filled(
    command: Iterable[str], candidate: Candidate, steps: int, words: Words | None = None
) -> list[str]:
    values = {"steps": steps, "dp": candidate.dp, **candidate.resolved}
    if candidate.scenario.seq_length:
        values["seq_length"] = candidate.scenario.seq_length

    def words_for(match: re.Match[str]) -> Sequence[str]:
        name = _knob(match[1])
        if words and name in words:
            return words[name].get(spell(values.get(name)), ())
        if name in values:
            return [spell(values[name])]
        return ["null" if name in KNOBS else match[0]]  # a knob that is idle in this candidate

    def expanded(word: str) -> Sequence[str]:
        if whole := _PLACEHOLDER.fullmatch(word):
            return words_for(whole)
        return [_PLACEHOLDER.sub(lambda match: " ".join(words_for(match)), word)]

    return [new for word in command for new in expanded(word)]


def _shell_line(words: Iterable[str]) -> str:
    """All is text, but for each secret, which the shell takes from its environment."""

    def quoted(word: str) -> str:
        first, *rest = _SECRET.split(word)  # a name and the text after it, in turn
        parts = [shlex.quote(first)] if first or not rest else []
        for name, text in zip(rest[::2], rest[1::2], strict=True):
            parts += [f'"${{{name}:?}}"', shlex.quote(text) if text else ""]
        return "".join(parts)

    return " ".join(map(quoted, words))


def _spelled(name: str, given: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """With each value spelled as settings spell it, so that on is true. Raises ValueError."""
    knob = KNOBS.get(_knob(name), Knob(name, "any", "unknown"))
    return {spell(knob.parse(Unquoted(value))): words for value, words in given.items()}


def _knob(name: str) -> str:
    knob = known_knob(name, PATHS)
    return knob.name if knob and name.islower() else name
