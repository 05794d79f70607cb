"""CloudAI's TOML files, in any order → the one test that they describe."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.spec.document import MAX_DEPTH, load_shallow
from nemo_tune.spec.text import read_text
from nemo_tune.starter.conversion import Table

# tomllib's time grows with the square of a dotted key's parts, so a huge one is refused before it.
_HUGE_KEY = re.compile(r"""(?:\. *+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+') *+){200}""")


@dataclass(frozen=True)
class Files:
    test: Table  # with what its scenario adds or changes
    system: Table
    unused: list[str]  # the other tests, and what else a scenario holds, each with why


def read_files(paths: Iterable[Path], templates: Collection[str]) -> Files:
    """`templates` are the kinds of test that can be converted."""
    tests: dict[str, Table] = {}
    scenarios, systems = [], []
    for path in dict.fromkeys(paths):
        table = _read(path)
        if "Tests" in table:
            scenarios.append((path, table))
        elif "test_template_name" in table:
            tests[str(table.get("name", path.stem))] = table
        elif table.keys() & {"scheduler", "default_partition", "partitions"}:
            systems.append((path, table))
        else:
            raise InputError(
                f"{path}: has no test_template_name, Tests or scheduler, so it is no CloudAI "
                "test, scenario or system file. Leave it out."
            )
    for kind, found in (("scenario", scenarios), ("system", systems)):
        if found[1:]:
            raise InputError(f"{found[0][0]} and {found[1][0]} are both {kind} files. Give one.")

    runs, unused = _runs(*scenarios[0], tests) if scenarios else (list(tests.values()), [])
    ours = [run for run in runs if str(run.get("test_template_name")) in templates]
    kinds = " or ".join(templates)
    if not ours:
        raise InputError(
            f"The files hold no test whose test_template_name is {kinds}. Give such a test's "
            "file." + "".join(f"\n  {line}" for line in unused)
        )
    for run in runs:
        if run is not ours[0]:
            why = "a study holds one workload" if run in ours else f"it is no {kinds} test"
            unused.append(f"test {run.get('id', run.get('name'))}: {why}")
    return Files(ours[0], systems[0][1] if systems else {}, unused)


def table_at(table: Table, key: str) -> Table:
    inner = table.get(key, {})
    if not isinstance(inner, dict):
        raise InputError(f"{key} in CloudAI's files is not a table. Write it as [{key}].")
    return inner


def flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read(path: Path) -> Table:
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if _HUGE_KEY.search(text):
        raise InputError(f"{path}: has a key that is nested over {MAX_DEPTH} deep. Flatten it.")
    try:
        return dict(load_shallow(tomllib.loads, text, str(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not TOML: {error}. Correct it.") from None


def _runs(path: Path, scenario: Table, tests: dict[str, Table]) -> tuple[list[Table], list[str]]:
    entries = scenario["Tests"]
    if isinstance(entries, dict):  # the older form: [Tests.1], whose name is its test's
        entries = [
            {"test_name": entry.get("name")} | entry if isinstance(entry, dict) else entry
            for entry in entries.values()
        ]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path}: Tests is not a list of tables. Start each with [[Tests]].")
    runs = []
    unused = [f"scenario {key}: has no counterpart" for key in scenario.keys() - {"name", "Tests"}]
    for entry in entries:
        name = entry.get("test_name")
        if name is not None and str(name) not in tests:
            unused.append(f"test {name}: {path} names it, and its file was not given")
        else:
            own = {key: value for key, value in entry.items() if key != "test_spec"}
            test = _merged(tests.get(str(name), {}), table_at(entry, "test_spec"))
            runs.append(_merged(test, own))
    named = {str(entry.get("test_name")) for entry in entries}
    unused += [f"test {name}: the scenario does not run it" for name in tests.keys() - named]
    return runs, sorted(unused)


def _merged(base: Table, changes: Table) -> Table:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
    return merged
