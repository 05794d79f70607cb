"""The words for how a trial ended, why it ran, and whose fault a failure is.

They are stored as their values, so a value never changes.
"""

from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"  # measured over the whole window
    STOPPED = "stopped"  # ended early by the search
    OOM = "oom"  # out of GPU memory
    INVALID = "invalid"  # refused by a rule or a constraint, and never launched
    FAILED = "failed"
    INCOMPLETE = "incomplete"  # its log does not cover the window
    VOID = "void"  # it ran, but not with its settings
    CANCELLED = "cancelled"
    RUNNING = "running"
    WAITING = "waiting"  # put in the queue by Optuna's enqueue_trial


class Role(StrEnum):
    SEARCH = "search"
    BASELINE = "baseline"  # the recipe's own settings
    RECOMMENDED = "recommended"  # NVIDIA's settings, scaled to the study's GPUs
    REQUESTED = "requested"  # by search.start_with or enqueue_trial
    CONFIRM = "confirm"  # a finalist, measured again
    RECHECK = "recheck"  # a loser, run again on other nodes


class Blame(StrEnum):
    SETTINGS = "settings"  # the candidate never runs again
    CLUSTER = "cluster"  # it is retried
    SETUP = "setup"  # it runs again once the user has mended the set-up
