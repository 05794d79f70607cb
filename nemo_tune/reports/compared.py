"""What `compare` is given → the stored studies, and the logs."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nemo_tune.errors import InputError
from nemo_tune.reports.comparison import require_several
from nemo_tune.spec import read
from nemo_tune.storage import StoredStudy, read_study


def studies_and_logs(
    given: Sequence[Path | StoredStudy], flags: Sequence[str] = ()
) -> tuple[list[StoredStudy], list[Path]]:
    """The first is always a study. `flags` are those of --set."""
    require_several(given)
    first = given[0]
    if isinstance(first, Path) and first.is_file() and _is_log(first):
        raise InputError(
            f"{first}: is not a study file. Give the study first, as in `compare study.yaml LOG`."
        )
    logs = [each for each in given[1:] if isinstance(each, Path) and _is_log(each)]
    studies = [first, *(each for each in given[1:] if each not in logs)]
    specs = {each: read(each, flags) for each in studies if isinstance(each, Path)}
    files: dict[tuple[str, str], Path] = {}
    for file, spec in specs.items():
        other = files.setdefault((spec.storage_url, spec.name), file)
        if other != file:
            raise InputError(
                f"{other} and {file} name one stored study, {spec.name}, so they cannot differ. "
                f"Give {file} a name of its own and `optimize` it, or run `nemo-tune retest` on it."
            )
    return [read_study(specs[each]) if isinstance(each, Path) else each for each in studies], logs


def _is_log(file: Path) -> bool:
    """A wrong study file must get its own error. A pipe can be read only once."""
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        return False
    with suppress(InputError):
        return not (file.is_file() and read(file))
    return True
