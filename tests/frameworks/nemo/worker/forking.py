"""Run many jobs in real NeMo for the price of one import."""

import importlib.util
import os
import sys
from pathlib import Path

from tests.frameworks.forking import ForkingServer
from tests.studies import lacking

# NeMo installs a package named tests, so the server imports this folder by its own name.
_PACKAGE, _PARENT = "worker", Path(__file__).parents[1]


def require_nemo():
    if importlib.util.find_spec("nemo") is None:
        lacking("NeMo is not installed: pip install 'nemo-tune[nemo]'")


class NemoServer(ForkingServer):
    """A function whose name starts with a dot is in this folder."""

    def __init__(self, folder, release=None):
        """`release` is a folder with another NeMo or Megatron Core than the installed ones."""
        require_nemo()
        paths = filter(None, [release, _PARENT, os.environ.get("PYTHONPATH")])
        super().__init__(folder, sys.executable, f"{_PACKAGE}.preload:load", paths)

    def run(self, function, *arguments, **options):
        return super().run(_absolute(function), *arguments, **options)

    def value(self, function, *arguments):
        return super().value(_absolute(function), *arguments)


def _absolute(function):
    return _PACKAGE + function if function.startswith(".") else function
