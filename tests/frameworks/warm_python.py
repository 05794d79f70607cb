"""A `cluster.python` that has imported its framework already, so that a real job starts at once.

Each call has a server fork, with the caller's arguments, variables, folder and output. The server
and the caller are this file, so it needs only the standard library.
"""

import contextlib
import functools
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

_WORKERS = "nemo_tune_worker.frameworks"


@contextlib.contextmanager
def warm_python(python, framework):
    """The path of a program that stands for `python`. Megatron-LM is on the CPU shim in it."""
    from nemo_tune.frameworks.archive import worker_files
    from tests.servers import FIRST_ENVIRONMENT

    with tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp") as name:  # for a short socket
        folder = Path(name)
        (archive,) = worker_files("nemo" if framework == "nemo" else "bridge").values()
        (folder / "worker.zip").write_bytes(archive)
        call = shlex.join([sys.executable, "-IS", __file__, "call", name, python])
        (folder / "python").write_text(f'#!/bin/sh\nexec {call} "$@"\n')
        (folder / "python").chmod(0o755)
        quiet = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
        command = [python, "-P", __file__, "serve", name, framework]
        variables = (
            FIRST_ENVIRONMENT | quiet | {"NEMO_HOME": f"{name}/nemo", "HF_HOME": f"{name}/hf"}
        )
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as server:
            try:
                assert b"ready\n" in iter(server.stdout.readline, b""), "the server has failed"
                yield str(folder / "python")
            finally:
                server.kill()


def run_ranks(command, ranks, log, **options):
    """As torchrun would. Returns whether all went well."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared |= {"WORLD_SIZE": str(ranks), "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    with log.open("w") as output:
        own = [dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(ranks)]
        tasks = [
            subprocess.Popen(command, env=os.environ | shared | each, stdout=output, **options)
            for each in own
        ]
    return [task.wait() for task in tasks] == [0] * ranks


def _load(framework):
    if framework == "nemo":
        importlib.import_module(f"{_WORKERS}.nemo.worker.loading").load_nemo(cpu=True)
        importlib.import_module(f"{_WORKERS}.nemo.worker.running")
    elif framework == "bridge":
        importlib.import_module(f"{_WORKERS}.bridge.worker.main").load_bridge(cpu=True)
    else:
        importlib.import_module(f"{_WORKERS}.bridge.worker.cpu_shim").install(bridge=False)
    # To save a checkpoint Megatron spawns a process, which would import torch all over again.
    spawning = multiprocessing.get_context
    for module in (multiprocessing, sys.modules["torch.multiprocessing"]):
        module.get_context = functools.wraps(spawning)(lambda *_: spawning("fork"))


def _serve(folder, framework):
    sys.path.insert(0, f"{folder}/worker.zip")
    gc.disable()
    _load(framework)
    gc.freeze()  # or each fork's first collection would copy the whole heap
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
        print("\nready")
        while True:
            with listener.accept()[0] as caller:
                if not os.fork():
                    _run_for(caller)


def _run_for(caller):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output = socket.recv_fds(caller, 1, 1)[1][0]
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.argv, variables, folder = json.loads(caller.makefile().readline())
    os.environ.update(variables)
    os.chdir(folder)
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    status = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    caller.sendall(bytes([status]))
    os.killpg(0, signal.SIGKILL)


def _end_with(caller):
    caller.recv(1)
    os.killpg(0, signal.SIGKILL)


def _call(folder, python, *arguments):
    if arguments[0].startswith("-"):
        os.execv(python, [python, *arguments])
    if arguments[1:2] == ("--megatron-lm",):
        arguments = arguments[2:]  # past the shim, which the server has installed
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{folder}/socket")
        socket.send_fds(server, [b"."], [1])
        server.sendall(f"{json.dumps([arguments, dict(os.environ), os.getcwd()])}\n".encode())
        sys.exit((server.recv(1) or [1])[0])


if __name__ == "__main__":
    (_serve if sys.argv[1] == "serve" else _call)(*sys.argv[2:])
