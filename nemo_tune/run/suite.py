"""Each study of a running suite knows which one runs, so that `stop` is not lost on another."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nemo_tune.errors import StudyError
from nemo_tune.run.lock import driver_file
from nemo_tune.spec import Spec
from nemo_tune.storage.lease import is_live, own_lease


@contextmanager
def taking_turn(spec: Spec, file: Path, suite: Sequence[Spec]) -> Iterator[None]:
    """Leaves a note with each of the other studies for as long as this one runs."""
    notes = {driver_file(other, "suite") for other in suite} - {driver_file(spec, "suite")}
    turn = {"name": spec.name, "file": str(file.resolve()), "lease": own_lease()}
    turn["progress"] = str(driver_file(spec, "progress"))
    for note in notes:
        with suppress(OSError):  # that study will say so itself
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps(turn))
    try:
        yield
    finally:
        for note in notes:
            with suppress(OSError):
                note.unlink()


def refuse_if_other_runs(spec: Spec) -> None:
    try:
        turn = json.loads(driver_file(spec, "suite").read_text())
    except (OSError, ValueError):
        return
    with suppress(OSError):  # from another host, the driver's progress is its sign of life
        turn["lease"]["renewed"] = Path(turn["progress"]).stat().st_mtime
    if is_live(turn["lease"]):
        raise StudyError(
            f"{spec.name} is in a suite that is now running {turn['name']}, and nothing was "
            f"stopped. End the suite with `nemo-tune stop {shlex.quote(turn['file'])}`."
        )
