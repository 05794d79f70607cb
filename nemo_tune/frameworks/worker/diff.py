"""What a job changed in its base recipe, as a unified diff."""

import difflib
import re
from typing import Any

_SECRET = re.compile(r"(\b|_)(token|secret|password|api_?key)\b[^.]*$", re.I)


def line_of(path: str, value: Any) -> str:
    is_secret = isinstance(value, str) and _SECRET.search(path)
    return f"{path} = (hidden)" if is_secret else f"{path} = {value!r}"


def diff(base: list[str], tuned: list[str]) -> str:
    lines = difflib.unified_diff(base, tuned, "base recipe", "this job", lineterm="", n=0)
    return "".join(f"{line}\n" for line in lines if not line.startswith("@@"))
