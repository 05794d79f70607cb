"""Real Slurm and PostgreSQL on loopback, started for the tests."""

import glob
import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

SANDBOX = Path(__file__).parent / "sandbox" / "slurm-sandbox"
# A sandbox outlives the test that starts it, so it must not see what a test has put on PATH.
FIRST_ENVIRONMENT = dict(os.environ)


class CannotStart(Exception):
    pass


def rare(*values):
    """A case of a test that `make test` leaves out, as the others cover most of its path."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def free_ports(count):
    """The first of some consecutive free ports."""
    while True:
        first = random.SystemRandom().randrange(10000, 19000)
        try:
            with ExitStack() as stack:
                for port in range(first, first + count):
                    stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return first


def shell(script, environment=None):
    return subprocess.run(
        ["bash", "-c", script], env=environment, capture_output=True, text=True, check=True
    ).stdout


def srun_of(folder):
    """The process that runs the tasks of the job in this folder."""
    sruns = [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "srun" and f"{folder}/task.sh" in (process.info["cmdline"] or ())
    ]
    return next(srun for srun in sruns if srun.parent() not in sruns)


class Slurm:
    def __init__(self, folder, port):
        self.folder = folder
        self.ssh = {
            "host": "127.0.0.1",
            "port": port + 2,
            "user": "root",
            "key": str(folder / "etc/ssh_key"),
        }

    def variables(self):
        """With these set, Slurm's commands and ssh reach the sandbox."""
        return {
            "SLURM_CONF": f"{self.folder}/etc/slurm.conf",
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
        }

    def use(self, monkeypatch):
        for name, value in self.variables().items():
            monkeypatch.setenv(name, value)

    def sandbox(self, command):
        subprocess.run([SANDBOX, command, self.folder], env=FIRST_ENVIRONMENT, check=True)

    def shell(self, script):
        """Runs the real commands, whatever a test has put in front of them."""
        return shell(script, FIRST_ENVIRONMENT | {"SLURM_CONF": self.variables()["SLURM_CONF"]})

    def jobs(self, states="PD,R,CF,S"):
        return self.shell(f"squeue -h -t {states} -o %i").split()

    def reset(self):
        self.sandbox("start-controller")
        self.shell("scancel --user=root; sacctmgr -i modify user root set MaxSubmitJobs=-1; true")
        for node in set(self.shell("sinfo -hN -t down,drain -o %N").split()):
            self.shell(f"scontrol update nodename={node} state=resume")
        self.shell("scontrol update partition=gpu state=up")


@contextmanager
def slurm_sandbox(accounting=True):
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        raise CannotStart("the Slurm sandbox needs root, and `make system-packages` on Debian")
    folder, port = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp")), free_ports(7)
    options = {
        "SANDBOX_PORT": str(port),
        "SANDBOX_SSH": "1",
        "SANDBOX_ACCOUNTING": str(int(accounting)),
    }
    up = subprocess.run(
        [SANDBOX, "up", folder], env=FIRST_ENVIRONMENT | options, capture_output=True, text=True
    )
    if up.returncode:
        raise CannotStart(f"the Slurm sandbox did not start: {up.stderr}")
    slurm = Slurm(folder, port)
    try:
        yield slurm
    finally:
        slurm.sandbox("down")
        shutil.rmtree(folder)


@contextmanager
def postgres(password):
    """Yields a URL without the password, and a function that runs pg_ctl."""
    if not (programs := max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)):
        raise CannotStart("PostgreSQL is not installed: run `make system-packages` on Debian")
    folder, port = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp")), free_ports(1)
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    (folder / "password").write_text(password)
    if user:
        shutil.chown(folder, user)

    def run(program, *words):
        command = [Path(programs).with_name(program), "-D", folder / "data", *words]
        subprocess.run(command, user=user, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    def control(action):
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run("pg_ctl", "-w", "-m", "fast", "-l", folder / "log", "-o", options, action)

    run(
        "initdb",
        "-N",
        "-U",
        "tuner",
        "-A",
        "scram-sha-256",
        "-E",
        "UTF8",
        f"--pwfile={folder}/password",
    )
    control("start")
    try:
        yield f"postgresql://tuner:{{}}@127.0.0.1:{port}/postgres", control
    finally:
        control("stop")
        shutil.rmtree(folder)
