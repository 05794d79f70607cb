"""Runs in Megatron's environment: each job on standard input → what the real parser makes of it.

Transformer Engine is missing there, so its version checks are answered for it.
"""

import argparse
import contextlib
import io
import json
import os
import sys
from unittest.mock import patch

from megatron.training import arguments

parser = arguments.add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
arguments.add_megatron_arguments = lambda _: parser  # it takes a second to build
arguments.is_te_min_version = lambda *given: True
for line in sys.stdin:
    job, printed = json.loads(line), io.StringIO()
    sys.argv = job["words"]
    arguments.get_device_arch_version = lambda job=job: job["architecture"]
    with patch.dict(os.environ, job["environment"]), contextlib.redirect_stdout(printed):
        try:
            arguments.validate_args(arguments.parse_args())
            error = None
        except (AssertionError, ValueError, SystemExit) as refusal:
            error = repr(refusal)
    print("parsed", json.dumps({"error": error, "printed": printed.getvalue()}))
