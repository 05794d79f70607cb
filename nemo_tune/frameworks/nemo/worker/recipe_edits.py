"""How changes are applied to a NeMo recipe, whose parts are each a `run.Config`."""

import inspect
from typing import Any

from ...worker.edits import Editor


def names_in(owner: Any) -> list[str]:
    import fiddle

    if not isinstance(owner, fiddle.Buildable):
        return [name for name in dir(owner) if not name.startswith("_")]
    # A class that takes **kwargs would accept any typo, so ask its base classes instead.
    target = fiddle.get_callable(owner)
    names = list(owner.__arguments__)
    for maker in getattr(target, "__mro__", [target])[: -1 if inspect.isclass(target) else None]:
        try:
            parameters = inspect.signature(maker).parameters.values()
        except ValueError:  # a built-in class, such as timedelta
            break
        names += [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    return names


def _config(maker: Any, /, **arguments: Any) -> Any:
    import nemo_run

    return nemo_run.Config(maker, **arguments)


EDITOR = Editor(_config, names_in)
