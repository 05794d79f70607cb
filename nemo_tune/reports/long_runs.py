"""Did a long run keep the speed that the study promised?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import sqrt
from pathlib import Path
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.measure.long_run import WARM_UP_STEPS, LongRun
from nemo_tune.measure.pace import Spell, spells_of
from nemo_tune.noise import Mean, gap_between
from nemo_tune.reports import outcome
from nemo_tune.reports.comparison import TOLERANCE, Verdict, verdict_of, work_of
from nemo_tune.reports.figures import counted, number
from nemo_tune.reports.stalls import steady
from nemo_tune.spec.text import log_pieces
from nemo_tune.storage import Standing, StoredStudy

_ERRORS = 3  # the noise, in standard errors. A spell was cut out for being unlike the rest
_LASTING_ROWS = 200  # a job's speed wanders by several percent over fewer steps
_LASTING_SHARE = 0.1  # of the log so far
_NOTABLE = 0.001  # of the time


@dataclass(frozen=True)
class Pace:
    name: str
    trial: Standing  # that it is held against
    spells: Sequence[Spell]
    verdicts: Sequence[Verdict]  # of each spell
    run: LongRun
    tolerance: float

    @property
    def verdict(self) -> Verdict:
        return self.verdicts[-1]

    @property
    def step_time_s(self) -> float:
        """At the log's end."""
        return self.spells[-1].step_time_s.value

    @property
    def change(self) -> float:
        return self.trial.step_time_s / self.step_time_s - 1

    @property
    def _kept(self) -> int:
        """How many spells come before the slow ones that the log ends with."""
        kept = (n for n, verdict in enumerate(self.verdicts, 1) if verdict != Verdict.SLOWER)
        return max(kept, default=0)

    def data(self) -> dict[str, Any]:
        slow = self.spells[self._kept :]
        return {
            "name": self.name,
            "settings": None,
            "step_time_s": self.step_time_s,
            "tokens_per_second_per_gpu": None,
            "change": self.change,
            "verdict": self.verdict.value,
            "slower_from_step": slow[0].first_step if slow else None,
            "paused_share": self.run.paused_s / self.run.total_s,
            "stalled_share": self.run.stalled_s / self.run.total_s,
        }

    def headline(self) -> str:
        kept, slow = self.spells[: self._kept], self.spells[self._kept :]
        said = f"has kept its speed to step {self.spells[-1].last_step}"
        if slow:
            said = f"is slower from step {slow[0].first_step} on"
        earlier = f" Before that it took {_seconds(kept[-1])}." if kept and slow else ""
        promised = f"trial {self.trial.number}'s {number(self.trial.step_time_s)} s"
        return (
            f"{self.name} {said}: {_seconds(self.spells[-1])} a step, "
            f"against {promised} ({self.change:+.1%}).{earlier}"
        )

    def notes(self) -> list[str]:
        run, notes = self.run, []
        earlier = zip(self.spells[: self._kept], self.verdicts, strict=False)
        if passed := [spell for spell, verdict in earlier if verdict == Verdict.SLOWER]:
            worst = max(passed, key=lambda spell: spell.rows * spell.step_time_s.value)
            steps = f"steps {worst.first_step}-{worst.last_step} took {_seconds(worst)}"
            notes.append(f"It has been slower before, and recovered: {steps}.")
        further = (
            f"It slowed further at step {after.first_step}, from {_seconds(before)}."
            for before, after in pairwise(self.spells[self._kept :])
            if _against(before.step_time_s, after, self.tolerance) == Verdict.SLOWER
        )
        notes += list(further)[-1:]
        if run.pauses:
            pauses = f"Left out: {counted(run.pauses, 'pause')} for checkpoints and validation"
            took = f"which took {run.paused_s / run.total_s:.1%} of the time"
            notes.append(f"{pauses}, {took if run.paused_s else 'whose time the log hides'}.")
        if run.stalled_s > _NOTABLE * run.total_s:
            share = run.stalled_s / run.total_s
            notes.append(f"Stalls for which the log gives no reason took {share:.1%} of the time.")
        if run.other_batch:
            notes.append(f"Steps of a global batch of {run.other_batch} are scaled to the trial's.")
        if run.other_gpus:
            notes.append(
                f"Steps on {counted(run.other_gpus, 'GPU')} are scaled to the trial's "
                f"{self.trial.records[0].gpus}, so the speed is that of each GPU."
            )
        return notes


def pace_of(
    name: str,
    pieces: Iterable[bytes],
    study: StoredStudy,
    trial: Standing,
    tolerance: float = TOLERANCE,
) -> Pace | None:
    """None while the log has no step past its warm-up."""
    settings = {**study.state.defaults, **trial.resolved}
    stated = study.state.spec["workload"].get("global_batch_size")
    run = LongRun(settings.get("global_batch_size", stated), trial.records[0].gpus)
    spells = spells_of(run.steps(pieces))
    trial = steady(study, trial)
    error = (trial.mean("spread_s") or 0) / sqrt(trial.mean("steps_counted") or 1)
    promised = Mean(trial.step_time_s, error / trial.step_time_s)
    verdicts = verdicts_of(spells, promised, tolerance)
    return Pace(name, trial, spells, verdicts, run, tolerance) if spells else None


def pace_of_file(path: Path, study: StoredStudy, tolerance: float) -> Pace:
    """Against the winner."""
    winner, pieces = outcome.winner_of(study), (text.encode() for text in log_pieces(path))
    try:
        pace = pace_of(str(path), pieces, study, winner, tolerance)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if not pace:
        raise InputError(
            f"{path}: has no timed step after a job's first {WARM_UP_STEPS}, which warm up. "
            "Give a longer training log, or a study file that ends in .yaml."
        )
    _require_same_model(pace, study)
    return pace


def _require_same_model(pace: Pace, study: StoredStudy) -> None:
    ours = {name: size for name, size in work_of(study) if isinstance(size, int)}
    reasons = [
        f"  {name}: {ours[name]} against {max(sizes)}\n"
        for name, sizes in pace.run.stated.model.items()
        if name in ours and ours[name] not in sizes
    ]
    if reasons:
        raise InputError(
            f"{study.name} and {pace.name} did not time the same work, so neither is the faster:\n"
            + "".join(reasons)
            + "Give a log of the study's model and sequence length."
        )


def verdicts_of(spells: Sequence[Spell], promised: Mean, tolerance: float) -> list[Verdict]:
    return [_verdict(spells[: n + 1], promised, tolerance) for n in range(len(spells))]


def _verdict(spells: Sequence[Spell], promised: Mean, tolerance: float) -> Verdict:
    """Of the last spell. It is also slower if it is behind a lasting one of the run's own."""
    against = partial(_against, spell=spells[-1], tolerance=tolerance)
    least_rows = max(_LASTING_ROWS, _LASTING_SHARE * sum(spell.rows for spell in spells))
    own = [against(spell.step_time_s) for spell in spells if spell.rows >= least_rows]
    has_slowed = spells[-1].rows >= _LASTING_ROWS and Verdict.SLOWER in own
    return Verdict.SLOWER if has_slowed else against(promised)


def _against(time_s: Mean, spell: Spell, tolerance: float) -> Verdict:
    return verdict_of(gap_between([time_s], [spell.step_time_s]), _ERRORS, tolerance)


def _seconds(spell: Spell) -> str:
    return f"{number(spell.step_time_s.value)} s"
