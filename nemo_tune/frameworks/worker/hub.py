"""Say why something could not be had from Hugging Face, and what to do."""

import contextlib
import os
import re
from collections.abc import Iterator

from .messages import SetupError


@contextlib.contextmanager
def hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if fault := _fault(name, _whole_story(error)):
            raise SetupError(fault) from error
        raise


def _whole_story(error: BaseException | None) -> str:
    """The libraries wrap each other's errors, and the cause is in the innermost."""
    if error is None:
        return ""
    return f"{error!r} {_whole_story(error.__cause__ or error.__context__)}".lower()


def _fault(name: str, story: str) -> str | None:
    if re.search("gated ?(repo|dataset)", story) and "repositorynotfound" not in story:
        return (
            f"{name} is gated. Accept its licence on Hugging Face, and export HF_TOKEN with a "
            "token of that account before you run nemo-tune."
        )
    if "repositorynotfound" in story or "datasetnotfound" in story:
        return (
            f"Hugging Face has no {name} that you may read. Correct the name, or export HF_TOKEN."
        )
    if re.search("offline|connect to|connectionerror|localentrynotfound", story):
        is_offline = os.environ.get("HF_HUB_OFFLINE", "0") != "0"
        cause = "the cluster is offline" if is_offline else "the job cannot reach Hugging Face"
        return (
            f"{name} is not in Hugging Face's cache, and {cause}. Download it on a machine "
            "that can, and give its path or set HF_HOME to that cache."
        )
    return None
