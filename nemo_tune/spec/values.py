"""The study file's value types, in the spellings that people use."""

import math
import operator
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from nemo_tune.spec.document import Unquoted, typed


def parse_duration_s(value: Any) -> int:
    """Seconds, from any of Slurm's time spellings or from one such as 1h30m."""
    text = str(value).strip().lower()
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    amount = r"(\d+(?:\.\d+)?) *([dhms])(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)? *"
    if text in ("infinite", "unlimited"):
        seconds = 365.0 * 86400
    elif re.fullmatch(f"({amount})+", text):
        seconds = sum(float(number) * units[unit] for number, unit in re.findall(amount, text))
    elif slurm := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text):
        parts = [int(part) for part in slurm[2].split(":")]
        scales = (3600, 60, 1) if slurm[1] or len(parts) == 3 else (60, 1)
        seconds = int(slurm[1] or 0) * 86400 + sum(map(operator.mul, parts, scales))
    else:
        raise ValueError(f"{value} is not a time. Write minutes, H:MM:SS or D-H:MM:SS.")
    if not 0 < seconds <= 365 * 86400:
        raise ValueError(f"{value} is not between a second and a year. Write one such as 1:00:00.")
    return math.ceil(seconds)


def parse_window(value: Any) -> tuple[int, int]:
    parts = value if isinstance(value, list | tuple) else re.split(r"\.\.|[-–:,]", str(value))
    words = [str(part).strip() for part in parts]
    if len(words) != 2 or not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise ValueError(f"{value} is not a first and a last step. Write them as 80-100.")
    first, last = map(int, words)
    if last < max(first, 1):
        raise ValueError(f"steps {first}-{last} hold no step that counts. Write them as 80-100.")
    return first, last


def parse_tokens(value: Any) -> int:
    """A count such as 2T, 300B, 2e12 or 2,000,000."""
    scales = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
    text = re.sub(r"[,_](?=\d{3}\b|\d{3}_)| *tokens?$", "", str(value).strip().lower())
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d{1,2})?) ?([kmbgt]?)", text)
    tokens = float(found[1]) * scales[found[2]] if found else 0
    if not 1 <= tokens <= 1e18:
        raise ValueError(f"{value} is not a number of tokens. Write one such as 2T, 300B or 2e12.")
    return round(tokens)


def expand_variables(text: str) -> str:
    """Fill in ${NAME} from the environment. Any other use of $ stays as it was typed."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"${{{match[1]}}} is not set. Export it, or write its value.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Za-z_]\w*)\}", value, text)


def absolute(text: str, info: ValidationInfo) -> str:
    """A path on this machine. A relative one starts at the folder of the file that names it."""
    folder = (info.context or {}).get("folder", Path.cwd())
    return os.path.normpath(Path(folder, os.path.expanduser(expand_variables(text))))


def cluster_path(text: str, info: ValidationInfo) -> str:
    """A path that jobs use. Over SSH this machine cannot complete it."""
    if not (info.context or {}).get("remote"):
        return absolute(text, info)
    path = expand_variables(text)
    if not path.startswith("/"):
        raise ValueError(f"{text} is a path on the cluster, reached by SSH. Write it from /.")
    return path


def _name_or_path(text: str, info: ValidationInfo) -> str:
    """A Hugging Face name, or a path if it looks like one."""
    text = expand_variables(text).removeprefix("hf://")
    looks_like_path = text.startswith((".", "~", "/")) or text.endswith(".model")
    if looks_like_path or (text != "null" and os.path.exists(absolute(text, info))):
        return cluster_path(text, info)
    return text


def listed(value: Any) -> Any:
    """A list, from a list, from one value, or from 1,2,4."""
    if isinstance(value, Unquoted) and "," in value:
        return [Unquoted(part.strip()) for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple | range) else [value]


def one_or_more(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character, which no job can be given. Remove it.")
    return str(value) if isinstance(value, str | int | float | os.PathLike) else value


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Listed = BeforeValidator(listed)
Text = Annotated[str, BeforeValidator(as_text)]
Count = Annotated[int, Field(gt=0, lt=2**31)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Seconds = Annotated[int, BeforeValidator(parse_duration_s, json_schema_input_type=str | int)]
Window = Annotated[
    tuple[int, int], BeforeValidator(parse_window, json_schema_input_type=str | list[int])
]
Tokens = Annotated[int, BeforeValidator(parse_tokens, json_schema_input_type=str | float)]
LocalPath = Annotated[Text, AfterValidator(absolute)]
ClusterPath = Annotated[Text, AfterValidator(cluster_path)]
NameOrPath = Annotated[Text, AfterValidator(_name_or_path)]
Typed = Annotated[Any, BeforeValidator(typed)]
