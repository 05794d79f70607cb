"""Of all the errors in a log, the one that ended the job."""

from dataclasses import dataclass, replace

from nemo_tune.measure.causes import Fault, fault, gravest
from nemo_tune.measure.messages import TORN_FILE, Kind, Message


@dataclass(frozen=True)
class _Error:
    fault: Fault
    rank: str | None
    is_uncaught: bool  # it is known to have ended a process
    weight: int  # an exception says more than a signal, and both more than a lost connection


_WEIGHTS = {Kind.ERROR: 3, Kind.ABORT: 3, Kind.SIGNAL: 2, Kind.KILL: 0}
_NETWORK_WEIGHT = 1  # when one rank dies, the others blame the network


class Diagnosis:
    """The evidence since the last step. A job that trains on has survived what came before."""

    def __init__(self) -> None:
        self.sign: Fault | None = None
        self._error: _Error | None = None
        self._hint: Fault | None = None
        self._has_traceback = False
        self._is_chained = False
        self._is_announced = False
        self._is_in_cache = False  # a traceback has led into a compiler's cache
        self._handled = 0  # tracebacks of caught exceptions whose last line is still to come

    @property
    def fault(self) -> Fault | None:
        return self.sign or (self._error.fault if self._error else None)

    def take(self, message: Message, line: str) -> None:
        is_announced = self._is_announced
        self._is_announced = message.kind == Kind.IGNORED
        if message.kind == Kind.HANDLED or (message.kind == Kind.TRACEBACK and is_announced):
            self._handled += 1
        elif message.kind == Kind.TRACEBACK:
            self._has_traceback, self._handled = True, 0
        elif message.kind == Kind.CACHE_FRAME:
            self._is_in_cache = True
        elif message.kind == Kind.CHAIN:
            self._is_chained = True
        elif message.is_exception and self._handled:
            self._handled -= 1
            self._is_in_cache = False
        elif message.kind == Kind.HINT:
            self._hint = gravest(self._hint, fault(message.cause, line))
        elif message.kind == Kind.SIGN:
            self._take_sign(fault(message.cause, line))
        elif message.kind in _WEIGHTS and self._hint and "nccl" in line.lower():
            self._take_sign(self._hint)
        elif message.kind in _WEIGHTS:
            self._take_error(message, line)
        elif message.kind == Kind.ECHO and message.cause == "network" and self._has_traceback:
            # Unless another error explains it, the peer was lost without a word.
            echo = _Error(fault("network", line), message.rank, False, _NETWORK_WEIGHT)
            self._error = self._error or echo

    def _take_sign(self, sign: Fault) -> None:
        error = self._error
        has_died = error and error.is_uncaught and error.weight > _NETWORK_WEIGHT
        death = error.fault if error and has_died else None
        earlier = self.sign or death
        if earlier and sign.cause.name == "collective_timeout":
            # The ranks waited for one that had died. Its error is the cause, and is now fatal.
            self.sign = Fault(replace(earlier.cause, is_fatal=True), earlier.line)
        else:
            self.sign = sign if sign.cause.is_fatal else gravest(self.sign, sign)

    def _take_error(self, message: Message, line: str) -> None:
        is_uncaught = message.kind in (Kind.ABORT, Kind.SIGNAL) or (
            message.kind == Kind.ERROR and self._has_traceback
        )
        weight = _NETWORK_WEIGHT if message.cause == "network" else _WEIGHTS[message.kind]
        cause = "cache_race" if self._is_in_cache and TORN_FILE.search(line) else message.cause
        error = _Error(fault(cause, line), message.rank, is_uncaught, weight)
        if self._error is None or self._replaces(error, self._error):
            self._error = error
        self._is_chained = False

    def _replaces(self, new: _Error, old: _Error) -> bool:
        if self._is_chained:  # a wrapper counts only if it explains what the first did not
            return old.fault.cause.name == "crash" and new.fault.cause.name != "crash"
        if (new.is_uncaught, new.weight) != (old.is_uncaught, old.weight):
            return (new.is_uncaught, new.weight) > (old.is_uncaught, old.weight)
        # A process dies once, so it survived its earlier exception. Among ranks, the first counts.
        is_same_rank = new.rank == old.rank or None in (new.rank, old.rank)
        return is_same_rank and new.weight == _WEIGHTS[Kind.ERROR]
