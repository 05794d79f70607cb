"""Run many jobs in a real framework for the price of one import: a server forks each job's ranks.

The server is this file, run by the framework's Python, so it needs only the standard library.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

_GRACE_S = 0.5  # for the other ranks to say their part after one has failed
_QUIET = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass(frozen=True)
class Ended:
    status: int
    log: str


class ForkingServer:
    def __init__(self, folder, python, load, paths):
        """`load` is the `module:function` that imports the framework. `paths` hold the modules."""
        self._folder, self._count = Path(folder), 0
        with (self._folder / "server.log").open("w") as log:
            self._process = subprocess.Popen(
                [python, "-P", __file__, load],  # -P: a folder beside this file is named megatron
                cwd=self._folder,
                env=os.environ | _QUIET | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def run(self, function, *arguments, ranks=1, env=None, timeout_s=600):
        """Call `module:function` in each of that many new processes, as torchrun would."""
        self._count += 1
        log = self._folder / f"{self._count}.log"
        order = [function, arguments, ranks, env or {}, str(log), timeout_s]
        print(json.dumps(order, default=str), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, (self._folder / "server.log").read_text()
        return Ended(int(answer), log.read_text(errors="replace"))

    def value(self, function, *arguments):
        """What `module:function` returns, by way of JSON."""
        file = self._folder / "value.json"
        ended = self.run("__main__:_keep", file, function, arguments)
        assert ended.status == 0, ended.log
        return json.loads(file.read_text())


def _call(function, arguments):
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(module), name)(*arguments)


def _keep(file, function, arguments):
    Path(file).write_text(json.dumps(_call(function, arguments), default=str))


def _be_rank(function, arguments, env, log):
    status = 1
    try:
        os.environ.update(env)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        _call(function, arguments)
        status = 0
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        for child in multiprocessing.active_children():
            child.kill()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _run_ranks(function, arguments, ranks, env, log, timeout_s):
    reserved = socket.socket()  # bound and not listening: only rank 0's store gets this port
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    shared = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": 0, "NODE_RANK": 0}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    running = set()
    for rank in range(ranks):
        if pid := os.fork():
            running.add(pid)
        else:
            own = shared | {"RANK": rank, "LOCAL_RANK": rank} | env
            _be_rank(function, arguments, {name: str(v) for name, v in own.items()}, log)
    status, deadline = 0, time.monotonic() + timeout_s
    while running:
        pid, code = os.waitpid(-1, os.WNOHANG)
        running.discard(pid)
        if code and not status:
            status = os.waitstatus_to_exitcode(code)
            deadline = min(deadline, time.monotonic() + _GRACE_S)
        if time.monotonic() > deadline:
            for pid in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    reserved.close()
    return status


def _serve(load):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _call(load, ())
    gc.freeze()  # or each fork's first collection would copy the whole heap
    for line in sys.stdin:
        sys.stdout.flush()
        print(_run_ranks(*json.loads(line)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
