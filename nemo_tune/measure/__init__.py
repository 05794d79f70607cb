"""Log text → step times, peak memory, and an outcome with its cause."""

from nemo_tune.measure.causes import CAUSES, Fault, fault
from nemo_tune.measure.log import Log
from nemo_tune.measure.window import Measurement, measure

__all__ = ["CAUSES", "Fault", "Log", "Measurement", "fault", "measure"]
