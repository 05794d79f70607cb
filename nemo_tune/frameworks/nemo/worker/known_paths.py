"""Find a mistyped dotted path without building a job's recipe."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...worker.edits import New, no_such_path, steps_of
from ...worker.messages import SetupError
from .recipe_edits import EDITOR, names_in

Names = Mapping[str, Sequence[str]]  # by the path of their owner

# What a job may put in the place of the recipe's own.
_STAND_INS = [
    ("data", "nemo.collections.llm.MockDataModule"),
    ("data", "nemo.collections.llm.PreTrainingDataModule"),
    ("data", "nemo.collections.llm.FineTuningDataModule"),
    ("trainer.strategy.ddp", "megatron.core.distributed.DistributedDataParallelConfig"),
]


def names_by_owner(*recipes: Any) -> Names:
    """The attributes that the parts of any of these recipes may have."""
    stand_ins = [(path, EDITOR.real(New(name))) for path, name in _STAND_INS]
    names: dict[str, set[str]] = {}
    for top, owner in [*(("", recipe) for recipe in recipes), *stand_ins]:
        for path, part in _parts(top, owner):
            names.setdefault(path, set()).update(map(str, names_in(part)))
    return {path: sorted(names[path]) for path in sorted(names)}


def _parts(path: str, part: Any) -> Iterator[tuple[str, Any]]:
    import fiddle

    if isinstance(part, fiddle.Buildable) and not path.endswith("tokenizer"):  # a job replaces it
        yield path, part
        for name, child in part.__arguments__.items():
            yield from _parts(f"{path}.{name}".lstrip("."), child)


def unknown_step(path: str, names: Names) -> tuple[str, Sequence[str]] | None:
    """The path's first step that its owner lacks, and the names that it has."""
    steps = steps_of(path.removeprefix("recipe."))
    for count, step in enumerate(steps):
        known = names.get(".".join(map(str, steps[:count])))
        if known is None or isinstance(step, int):  # only a job can look into it
            break
        if step not in known:
            return step, known
    return None


def require_paths(recipe: Any, paths: Sequence[str]) -> None:
    names = names_by_owner(recipe)
    for path in paths:
        if unknown := unknown_step(path, names):
            raise SetupError(no_such_path(path, *unknown))
