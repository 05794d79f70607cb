"""A study file or a dict, with `--set` changes → a Spec, or errors that say where and why."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nemo_tune.errors import InputError, suggestion
from nemo_tune.script.reading import Script
from nemo_tune.spec.cluster import Cluster
from nemo_tune.spec.document import Document, KeyPath, check_depth, parse
from nemo_tune.spec.script import cluster_of, script_of
from nemo_tune.spec.study import Spec
from nemo_tune.spec.text import read_text
from nemo_tune.spec.values import expand_variables
from nemo_tune.spec.workload import Workload

# The keys of these mappings hold dots of their own.
_DOTTED = (("space",), ("workload", "overrides"))
LOCATED_ONLY = ("unreadable",)  # the command of a study of which only the place could be read
_WHERE_STORED = ("name", "output", "storage")
_KEY_LINE = re.compile(r'^( *)"?(\w+)"? *:(.*?),?$', re.M)
_NAME_OF_TYPE = {"dict_type": "a mapping", "model_type": "a mapping", "tuple_type": "a list"}
_NAME_OF_VALUE = {dict: "a mapping", list: "a list", type(None): "nothing"}


def read(source: str | os.PathLike[str] | Mapping[str, Any], changes: Iterable[str] = ()) -> Spec:
    if isinstance(source, Mapping):
        check_depth(dict(source), "study")
        document = Document("study", copy.deepcopy(dict(source)))
        return _spec_of(document, Path.cwd(), "study", changes)
    path = Path(source).expanduser()
    return _spec_of(_read_mapping(path), path.absolute().parent, path.stem, changes)


def read_for_results(path: Path, changes: Iterable[str] = ()) -> Spec:
    """For what only shows a study's results: its script is neither read nor walked."""
    path = path.expanduser()
    document = _read_mapping(path)
    return _spec_of(document, path.absolute().parent, path.stem, changes, with_script=False)


def read_stored(data: Mapping[str, Any]) -> Spec:
    """From the sections that a study keeps. Its script is not looked at: it may be another's."""
    return _spec_of(Document("study", copy.deepcopy(dict(data))), Path.cwd(), "study", (), False)


def locate(path: Path, changes: Iterable[str] = ()) -> Spec:
    """Where the study is stored, even if the rest of its file no longer reads."""
    changes = list(changes)
    with suppress(InputError):
        return read(path, changes)
    path = path.expanduser()
    lines = _KEY_LINE.findall(read_text(path))
    top = min((indent for indent, _, _ in lines), default="")
    data: dict[str, Any] = {"workload": {"command": LOCATED_ONLY}}
    for indent, key, text in lines:
        if indent == top and key in _WHERE_STORED:
            data[key] = parse(text, str(path)).data
    changes = [change for change in changes if change.partition("=")[0] in _WHERE_STORED]
    return _spec_of(Document(str(path), data), path.absolute().parent, path.stem, changes)


def restored(stored: Mapping[str, Any], located: Spec) -> Spec:
    """What a stored study needs to reach its jobs, from the copy of its file that it keeps."""
    data = {
        key: copy.deepcopy(stored[key]) for key in ("workload", "cluster", "space", "objective")
    }
    cluster = data["cluster"]
    cluster["env"] = located.cluster.env | cluster["env"]  # with the secrets, to mask them
    # They are stored in seconds, and a bare number would be read as minutes.
    cluster |= {k: f"{cluster[k]}s" for k in ("time", "hold_idle", "max_silence") if cluster[k]}
    data |= {key: getattr(located, key) for key in _WHERE_STORED}
    spec = _spec_of(Document("the stored study", data), located.folder, located.name, (), False)
    spec._script = located._script
    return spec


def _spec_of(
    document: Document, folder: Path, name: str, changes: Iterable[str], with_script: bool = True
) -> Spec:
    if document.data.get("name") is None:
        document.data["name"] = name

    changes = list(changes)
    for change in (change for change in changes if change.startswith("cluster=")):
        _apply(change, document)
    cluster_folder = _include_cluster_file(document, folder)
    for change in (change for change in changes if not change.startswith("cluster=")):
        _apply(change, document)

    cluster = document.data.get("cluster")
    remote = isinstance(cluster, dict) and bool(cluster.get("ssh"))
    script = _take_script(document, folder, with_script)
    cluster = document.data.get("cluster")
    if cluster_folder:  # its paths start at its own folder
        context = {"folder": cluster_folder, "remote": remote}
        document.data["cluster"] = _validate(Cluster, cluster, context, document, ("cluster",))
    spec: Spec = _validate(Spec, document.data, {"folder": folder, "remote": remote}, document, ())
    document.data = None  # it may hold secrets, and only the places are still needed
    spec._document, spec._folder = document, folder
    spec._script = script or spec._script
    return spec


def _take_script(document: Document, folder: Path, is_wanted: bool) -> Script | str | None:
    """Fills in the cluster from the script. Returns it, or why it cannot be read."""
    section, cluster = document.data.get("workload"), document.data.get("cluster") or {}
    if not (isinstance(section, dict) and section.get("script") and isinstance(cluster, dict)):
        return None
    document.data["cluster"] = cluster | {"executor": cluster.get("executor") or "slurm"}
    if not is_wanted:
        return None
    context = {"folder": folder}
    workload = _validate(Workload, section, context, document, ("workload",))
    given = {key: cluster.get(key) for key in ("env", "secrets", "sbatch", "ssh")}
    known = _validate(Cluster, given | {"executor": "slurm"}, context, document, ("cluster",))
    try:
        script = script_of(workload, known, folder)
    except ValueError as error:
        return str(error)
    document.data["cluster"] = cluster_of(script, cluster)
    return script


def _read_mapping(path: Path) -> Document:
    document = parse(read_text(path), str(path))
    if not isinstance(document.data, dict):
        raise InputError(f"{path}: holds no `key: value` lines. `nemo-tune init` writes a study.")
    return document


def _include_cluster_file(document: Document, folder: Path) -> Path | None:
    """Put the contents of a cluster file in place of its name. Returns the file's folder."""
    name = document.data.get("cluster")
    if not isinstance(name, str):
        return None
    try:
        path = folder / os.path.expanduser(expand_variables(name))
        included = _read_mapping(path)
    except ValueError as error:
        raise document.error(("cluster",), str(error)) from None
    has_heading = list(included.data) == ["cluster"]
    prefix = () if has_heading else ("cluster",)
    document.data["cluster"] = included.data["cluster"] if has_heading else included.data
    document.places |= {(*prefix, *key): place for key, place in included.places.items()}
    return path.parent


def _apply(change: str, document: Document) -> None:
    key, equals, text = change.partition("=")
    if not equals or not key:
        raise InputError(f"--set {key}: has no value. Write it as --set search.seed=3.")
    path = tuple(key.strip().split("."))
    for prefix in _DOTTED:
        if path[: len(prefix)] == prefix and len(path) > len(prefix):
            path = (*prefix, ".".join(path[len(prefix) :]))
    section = document.data
    for depth, part in enumerate(path[:-1], 1):
        if section.get(part) is None:
            section[part], document.places[path[:depth]] = {}, "--set"
        section = section[part]
        if not isinstance(section, dict):
            raise InputError(f"--set {key}: {part} is one value in the study. Set all of it.")
    section[path[-1]] = parse(text, f"--set {key}").data
    document.places = {k: v for k, v in document.places.items() if k[: len(path)] != path}
    document.places[path] = "--set"


def _validate(
    model: type[BaseModel], data: Any, context: dict[str, Any], document: Document, at: KeyPath
) -> Any:
    try:
        return model.model_validate(data, context=context)
    except ValidationError as invalid:
        messages: dict[KeyPath, str] = {}
        for error in invalid.errors():
            path = (*at, *(part for part in error["loc"] if part != "[key]"))
            follows_another = error["type"] == "default_factory_not_called" or (
                error["type"] == "too_short" and any(key[:-1] == path for key in messages)
            )
            if not follows_another:
                messages.setdefault(path, document.message(path, _problem(error, model)))
        raise InputError("\n".join(messages.values())) from None


def _problem(error: ErrorDetails, model: type[BaseModel]) -> str:
    given, kind = error["input"], error["type"]
    if kind == "extra_forbidden":
        keys = _keys_at(model, error["loc"][:-1])
        return f"is not a key. {suggestion(str(error['loc'][-1]), keys)}"
    if kind == "missing":
        return "is missing. Add it."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    is_wrong_type = kind in _NAME_OF_TYPE or error["msg"].startswith("Input should be")
    said = error["msg"].removeprefix("Input should be ").split(", unable")[0]
    wanted = _NAME_OF_TYPE.get(kind, said)
    if error["loc"][-1:] == ("storage",) or "env" in error["loc"]:  # their values may be secret
        return f"must be {wanted}."
    if not is_wrong_type:
        return f"{error['msg']}."
    shown = given if len(str(given)) <= 60 else "a long value"
    return f"must be {wanted}, not {_NAME_OF_VALUE.get(type(given), shown)}."


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    for part in path:
        annotation: Any = model.model_fields[str(part)].annotation
        model = (get_args(annotation) or [annotation])[0]  # the X of `X | None`
    return list(model.model_fields)
