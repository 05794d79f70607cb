"""The machine that jobs are submitted from: this one, or a login node over SSH."""

import base64
import errno
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from boltons.fileutils import atomic_save

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.spec.cluster import Ssh

_TIMEOUT_S = 120
PIECE_BYTES = 2**20
_OUTPUT_STARTS = b"nemo-tune output:\n"  # what comes before it is the login scripts' chatter


class Host:
    """This machine."""

    def run(self, script: str, secrets: Mapping[str, str] | None = None) -> tuple[int, str, str]:
        """Run bash. Returns its exit status, output and errors."""
        done = self._run(script, secrets or {})
        out, err = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        return done.returncode, out, err.strip()

    def read(self, path: str, offset: int = 0) -> bytes:
        try:
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(PIECE_BYTES)
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise Unavailable(f"{path} cannot be read ({error.strerror})") from None

    def write(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Each file appears whole, and a job that has the old one open keeps it."""
        try:
            for name, data in files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_save(str(path), overwrite_part=True) as file:
                    file.write(data)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE):
                raise Unavailable(f"{folder} cannot be written ({error.strerror})") from None
            problem = f"{folder} cannot be written: {error.strerror}. Change output."
            raise InputError(problem) from None

    def _run(self, script: str, secrets: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
        return _communicate(["bash", "-s"], script, {**os.environ, **secrets})


class SshHost(Host):
    """OpenSSH does the work, so the user's config holds: jump hosts, agents, open connections.

    Each command connects again if it must, and a shared connection makes that cheap.
    """

    def __init__(self, ssh: Ssh) -> None:
        self._host = ssh.host
        given = {"-l": ssh.user, "-p": ssh.port, "-i": ssh.key}
        self._options = [str(word) for pair in given.items() if pair[1] for word in pair]
        settings = ["BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15"]
        try:
            config = _communicate(["ssh", "-G", *self._options, ssh.host], "", os.environ).stdout
        except FileNotFoundError:
            raise InputError("cluster.ssh needs the ssh command. Install OpenSSH.") from None
        if b"\ncontrolpath " not in config:
            # Under /tmp, since a socket's path holds only about 100 bytes.
            self._sockets = tempfile.TemporaryDirectory(prefix="nemo-tune-", dir="/tmp")
            socket = f"{self._sockets.name}/s"
            settings += ["ControlMaster=auto", "ControlPersist=30", f"ControlPath={socket}"]
        self._options += [f"-o{setting}" for setting in settings]

    def read(self, path: str, offset: int = 0) -> bytes:
        script = f"tail -c +{offset + 1} {shlex.quote(path)} 2>/dev/null | head -c {PIECE_BYTES}"
        return self._run(script, {}).stdout

    def write(self, folder: str, files: Mapping[str, bytes]) -> None:
        lines = ["set -eo pipefail"]
        for name, data in files.items():
            path = PurePosixPath(folder, name)
            parent, whole, part = map(shlex.quote, (str(path.parent), str(path), f"{path}.part"))
            text = base64.b64encode(data).decode()
            lines.append(f"mkdir -p {parent}")
            lines += [f"echo '{text}' | base64 -d >{part}", f"mv {part} {whole}"]
        status, _, errors = self.run("\n".join(lines))
        if status and ("Permission denied" in errors or "Read-only" in errors):
            raise InputError(f"{self._host}: {errors}. Change cluster.ssh.job_folder.")
        if status:
            raise Unavailable(f"{self._host}:{folder} cannot be written ({errors})")

    def _run(self, script: str, secrets: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
        lines = [
            "command -v squeue >/dev/null || . /etc/profile >/dev/null 2>&1",  # Slurm in a module
            *(f"export {name}={shlex.quote(value)}" for name, value in secrets.items()),
            f"echo {_OUTPUT_STARTS.decode().strip()}",
            script,
        ]
        command = ["ssh", "-T", *self._options, self._host, "bash -s"]
        done = _communicate(command, "\n".join(lines), os.environ)
        _, started, done.stdout = done.stdout.partition(_OUTPUT_STARTS)
        if done.returncode == 255 or not started:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            reason = last_line or "the connection closed"
            raise Unavailable(f"SSH to {self._host} failed ({reason})")
        return done


def _communicate(
    command: list[str], script: str, environment: Mapping[str, str]
) -> subprocess.CompletedProcess[bytes]:
    """The script goes by standard input, which no other user can see, and in braces, so that
    half of one never runs. In its own session it outlives Ctrl-C and a killed driver."""
    try:
        return subprocess.run(
            command,
            input=f"{{\n{script}\n}} </dev/null\n".encode(errors="surrogateescape"),
            capture_output=True,
            env=environment,
            timeout=_TIMEOUT_S,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{command[0]} gave no answer in {_TIMEOUT_S} s") from None
