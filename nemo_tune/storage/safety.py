"""What a candidate changes besides speed, and which of several close ones is the safest winner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nemo_tune.knobs import OPTIONAL, ROWS, Affects, Value
from nemo_tune.storage.ranking import Standing

TIE = 0.01  # of the speed: within it, the one with more memory to spare wins
WORTH_A_RISK = 0.03  # of the speed: what a change, or a nearly full GPU, must gain
LEAST_ROOM = 0.03  # of a GPU's memory

# A command or a table states no settings of its own. It is taken to have these.
_USUAL = OPTIONAL | {"precision": "bf16", "fsdp": False, "precision_aware_optimizer": False}
_PARTS_OF_PRECISION = ("fp8_recipe", "fp8_params", "bf16_end_layers")


class Change(NamedTuple):
    knob: str
    before: Value
    after: Value
    affects: Affects


class Risk(NamedTuple):
    """The lesser is the safer, and an earlier field outweighs the later ones."""

    training: int  # changes of the numerics or of the batch
    format: int  # changes of the checkpoint's format
    is_full: bool = False


@dataclass(frozen=True)
class Safety:
    own: Mapping[str, Any]  # the settings of the user's own job
    gpu_memory_gb: float | None = None
    counts_memory: bool = True  # a CPU job's memory says nothing about a long run's

    def differences(self, resolved: Mapping[str, Any]) -> list[Change]:
        """From the user's own job, in any knob."""
        own = {**_USUAL, **self.own}
        if "etp" in own and own["etp"] is None:  # it follows tp, and is no change while it does
            still_follows = resolved.get("etp") == resolved.get("tp")
            own["etp"] = resolved.get("etp") if still_follows else own.get("tp")
        return [
            Change(row.name, own[row.name], resolved[row.name], row.affects)
            for row in ROWS.values()
            if row.name in own and resolved.get(row.name, own[row.name]) != own[row.name]
        ]

    def changes(self, resolved: Mapping[str, Any]) -> list[Change]:
        changed = [change for change in self.differences(resolved) if change.affects != "nothing"]
        if any(change.knob == "precision" for change in changed):
            return [change for change in changed if change.knob not in _PARTS_OF_PRECISION]
        return changed

    def change_risk(self, resolved: Mapping[str, Any]) -> Risk:
        """Another layout is no risk: a distributed checkpoint is split anew as it loads."""
        kinds = [change.affects for change in self.changes(resolved)]
        return Risk(kinds.count("numerics") + kinds.count("batch"), kinds.count("checkpoint"))

    def risk(self, standing: Standing) -> Risk:
        room = self.room(standing)
        is_full = room is not None and room < LEAST_ROOM
        return self.change_risk(standing.resolved)._replace(is_full=is_full)

    def needed_gb(self, standing: Standing) -> float | None:
        """The highest peak of its runs, and the room for a router that is not yet balanced."""
        peaks = [record.peak_memory_gb for record in standing.records if record.peak_memory_gb]
        if not (peaks and self.counts_memory):
            return None
        return max(peaks) + (standing.mean("router_room_gb") or 0)

    def room(self, standing: Standing) -> float | None:
        """The share of a GPU's memory that the long run has to spare."""
        needed_gb = self.needed_gb(standing)
        seen = [record.environment.get("gpu_memory_gb") for record in standing.records]
        memory_gb = min(filter(None, seen), default=self.gpu_memory_gb)
        return 1 - needed_gb / memory_gb if needed_gb and memory_gb else None

    def safest(self, standings: Sequence[Standing], cost: Callable[[Standing], float]) -> Standing:
        """The winner, whatever their order. Costs are positive, and the least is the fastest.

        A candidate is out if a safer one is within 3% of it. The fastest of the rest ties with
        those within 1% of it, and of these the one that needs the least memory wins.
        """
        left: list[Standing] = []
        least_cost: dict[Risk, float] = {}
        risks = [(standing, self.risk(standing)) for standing in sorted(standings, key=cost)]
        for standing, risk in risks:
            least_cost.setdefault(risk, cost(standing))
        for standing, risk in risks:
            safer = [least for other, least in least_cost.items() if other < risk]
            if min(safer, default=math.inf) >= (1 + WORTH_A_RISK) * cost(standing):
                left.append(standing)
        tied = [standing for standing in left if cost(standing) <= (1 + TIE) * cost(left[0])]

        def preference(standing: Standing) -> tuple[float, float, int, str]:
            moves = len(self.changes(standing.resolved))
            name = str(sorted(standing.resolved.items()))
            return self.needed_gb(standing) or math.inf, cost(standing), moves, name

        return min(tied, key=preference)
