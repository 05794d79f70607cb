"""The user's script with the winner's settings. No edit is trusted until a walk has shown it right.

A flag's value is written where the flag stands, and never into a variable, of which the script
may make more than that flag. Raises ValueError, with the reason.
"""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.script import editing, sbatch
from nemo_tune.script.editing import Change, Site, Texts
from nemo_tune.script.reading import Script
from nemo_tune.script.walk import Walk

Wanted = Mapping[str, list[str] | None]  # a flag's values, or None where it is to be left out

_MOST_WALKS = 60
_MOST_PLACES = 4
_CLEANS_THE_ENVIRONMENT = re.compile(
    r"--(cleanenv|containall|compat)|(apptainer|singularity) (exec|run) (.* )?-[eC] "
)


def tuned_script(
    script: Script,
    stated: Wanted,
    variables: Mapping[str, str],
    given: Mapping[str, str],
    size: tuple[int, int],
) -> str:
    """`variables` are the program's, `given` the script's, and `size` is nodes and their GPUs."""
    script = _resized(script, *size)
    text = script.texts[script.path]
    text = editing.with_lines(text, _statements(text)[0], _exports(given))
    export = _Export(replace(script, texts=script.texts | {script.path: text}), stated)
    return export.with_variables(export.with_flags(), variables)


def _resized(script: Script, nodes: int, gpus: int) -> Script:
    options = script.options_for(nodes, gpus)
    before = {"nodes": str(script.nodes)} | script.options
    changed = {name: value for name, value in options.items() if before.get(name) != value}
    if not changed:
        return script
    texts = script.texts | {script.path: editing.with_options(script.texts[script.path], changed)}
    script = replace(script, texts=texts, walk=replace(script.walk, options=options))
    if not changed.items() <= script.walked().options.items():
        raise ValueError(f"it does not take {shlex.join(sbatch.words_of(changed))}")
    return script


class _Export:
    def __init__(self, script: Script, stated: Wanted) -> None:
        self._script, self._texts = script, script.texts
        first, second = script.walked(), script.walked()
        if not first.program:
            raise ValueError("on this machine it does not get as far as its program")
        self._own, self._variables = dict(Flags(first.flags)), first.variables
        again = dict(Flags(second.flags))
        # Such as a path with a process's id in it.
        self._unsteady = {flag for flag, values in self._own.items() if again.get(flag) != values}
        self._changes = {f: values for f, values in stated.items() if self._own.get(f) != values}

    def _is_right(self, walked: Walk) -> bool:
        found, wanted = dict(Flags(walked.flags)), self._own | self._changes
        unchanged = self._unsteady - self._changes.keys()
        return all(
            found.get(flag) == wanted.get(flag) for flag in (found | wanted).keys() - unchanged
        )

    def _walk(self, text: str) -> Walk:
        return self._script.walked(self._texts | {self._script.path: text})

    def _text(self, changes: Sequence[Change]) -> str:
        after = editing.applied(self._texts, changes)
        return editing.as_one_script(self._texts, after, self._script.folder)

    def with_flags(self) -> str:
        for changes in itertools.islice(self._proposals(), _MOST_WALKS):
            if self._is_right(self._walk(self._text(changes))):
                return self._text(self._fewest(changes))
        raise ValueError(f"no edit of its text gives the program {', '.join(self._changes)} alone")

    def _fewest(self, changes: list[Change]) -> list[Change]:
        """Without those in branches that the script does not take, such as another model's."""
        if len(changes) > len([flag for flag in self._changes if flag in self._own]) + self._adds:
            for change in reversed(changes[:_MOST_WALKS]):
                fewer = [other for other in changes if other is not change]
                if self._is_right(self._walk(self._text(fewer))):
                    changes = fewer
        return changes

    @property
    def _adds(self) -> bool:
        return not self._changes.keys() <= self._own.keys()

    def _proposals(self) -> Iterator[list[Change]]:
        """In the script alone if it has the flags, then in the files that it uses too. At last a
        flag is given a second time, after the first: the later one counts."""
        main = {self._script.path: self._texts[self._script.path]}
        known = [flag for flag in self._changes if flag in self._own]
        words = [word for values in self._changes.values() for word in values or ()]
        is_plain = all(shlex.quote(word) == word for word in words)
        quotings = editing.QUOTINGS[: 1 if is_plain else None]
        scopes = [main] if all(self._sites(main, flag) for flag in known) else []
        ways = [*((texts, False) for texts in (*scopes, self._texts)), (main, True)]
        for texts, at_ends in ways:
            places = zip(
                *(self._edits_in(texts, quoting, at_ends) for quoting in quotings), strict=True
            )
            for proposals in itertools.islice(places, None if at_ends else _MOST_PLACES):
                yield from proposals

    def _edits_in(self, texts: Texts, quoting: str, at_ends: bool) -> Iterator[list[Change]]:
        changes, added = [], []
        for flag, values in self._changes.items():
            sites = self._sites(texts, flag) if flag in self._own else []
            for site in sites:
                if values is None:
                    changes.append(site.removed(texts[site.path]))
                elif site.end > site.name_end:
                    changes.append(site.with_values(editing.spelled(values, quoting)))
            if values is not None and (at_ends or not sites):
                added += [flag, *values]
        if not added:
            yield changes
            return
        words = editing.spelled(added, quoting)
        for insertions in self._ends(texts, words) if at_ends else self._beside(texts, words):
            yield [*changes, *insertions]

    def _beside(self, texts: Texts, words: str) -> Iterator[list[Change]]:
        """Ahead of a flag that gets to the program, best on a line that changes anyway."""
        kept = [flag for flag in self._own if self._changes.get(flag, ()) is not None]
        usual = ("--tensor-model-parallel-size", "--micro-batch-size")
        for flag in sorted(kept, key=lambda flag: (flag not in self._changes, flag not in usual)):
            sites = self._sites(texts, flag)
            if sites:
                yield [Change(s.path, s.start, s.start, f"{words} ") for s in sites]
            if sites and all(texts[s.path][s.start - 1] in "\"'" for s in sites):
                yield [Change(s.path, s.start - 1, s.start - 1, f"{words} ") for s in sites]

    def _ends(self, texts: Texts, words: str) -> Iterator[list[Change]]:
        path, text = next(iter(texts.items()))
        for _, end in reversed(list(editing.spans_of(text, "command"))):
            yield [Change(path, end, end, f" {words}")]
            if text[end - 1] in "\"'":
                yield [Change(path, end - 1, end - 1, f" {words}")]

    def _sites(self, texts: Texts, flag: str) -> list[Site]:
        return editing.sites_of(texts, flag, len(self._own[flag]))

    def with_variables(self, text: str, variables: Mapping[str, str]) -> str:
        """Each where the script sets it, or else as late as it still gets to the program."""
        for name, value in variables.items():
            proposals = itertools.islice(self._settings_of(text, name, value), _MOST_WALKS)
            for proposal in proposals:
                walked = self._walk(proposal)
                if walked.variables.get(name) == value and self._is_right(walked):
                    text = proposal
                    break
            else:
                text = self._in_other_files(text, name, value)
        return text

    def _settings_of(self, text: str, name: str, value: str) -> Iterator[str]:
        path = self._script.path
        if changes := _assignments({path: text}, name, value):
            yield editing.applied({path: text}, changes)[path]
        lines = _exports({name: value})
        if _CLEANS_THE_ENVIRONMENT.search(" ".join([*self._script.walk.launchers, ""])):
            lines = _exports(
                {kind + name: value for kind in ("", "APPTAINERENV_", "SINGULARITYENV_")}
            )
        for place in reversed(_statements(text)):
            yield editing.with_lines(text, place, lines)

    def _in_other_files(self, text: str, name: str, value: str) -> str:
        texts = self._texts | {self._script.path: text}
        after = editing.applied(texts, _assignments(texts, name, value))
        text = editing.as_one_script(texts, after, self._script.folder)
        walked = self._walk(text)
        if walked.variables.get(name) != value or not self._is_right(walked):
            raise ValueError(f"no edit of its text gives the program {name}={value}")
        return text


def _assignments(texts: Texts, name: str, value: str) -> list[Change]:
    sites = editing.sites_of(texts, name, 1)
    return [s.with_values(shlex.quote(value)) for s in sites if texts[s.path][s.name_end] == "="]


def _statements(text: str) -> list[int]:
    return [start for start, _ in editing.spans_of(text, "statement")]


def _exports(variables: Mapping[str, str]) -> list[str]:
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return [f"export {' '.join(words)}"] if words else []
