"""From a laptop, through the sandbox's real sshd."""

import shutil
import socket
import socketserver
import sys
import threading
from contextlib import suppress

import pytest

from nemo_tune import InputError
from tests.servers import free_ports, rare
from tests.studies import ROOT, SLURM, until


class Link(socketserver.ThreadingTCPServer):
    """A network between the driver and sshd, which a test can cut."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.is_up, self.connections = port, True, []

    def finish_request(self, near, _):
        if self.is_up:
            self.connections.append(near)
            with socket.create_connection(("127.0.0.1", self.port)) as far:
                threading.Thread(target=self.relay, args=(far, near), daemon=True).start()
                self.relay(near, far)

    @staticmethod
    def relay(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_up = False
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def test_a_dropped_connection_is_made_again(new_study, slurm, wrap, tmp_path):
    with Link(slurm.ssh["port"]) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        # The study names only an alias. The rest is in the user's config.
        (tmp_path / "config").write_text(
            f"Host cluster\n HostName 127.0.0.1\n Port {link.server_address[1]}\n User root\n"
            f" IdentityFile {slurm.ssh['key']}\n HostKeyAlias [127.0.0.1]:{slurm.ssh['port']}\n"
        )
        wrap("ssh", f'exec $real -F {tmp_path}/config "$@"')
        ssh = {"host": "cluster", "job_folder": tmp_path / "remote"}
        study = new_study(trainer={"pace": 0.03}, cluster=SLURM | {"ssh": ssh})
        driver = study.start()
        until(study.launches)
        link.cut()
        until(lambda: "SSH to cluster failed" in study.said())
        link.is_up = True
        assert driver.wait() == 0
        link.shutdown()
    assert study.outcomes() == [(1, "ok"), (2, "ok")]
    assert study.launched() == [1, 2]
    for remote in (logs := list(tmp_path.glob("remote/test/trials/*/job.log"))):
        assert (
            study.output / "trials" / remote.parent.name / "job.log"
        ).read_text() == remote.read_text()
    assert len(logs) == 2


@pytest.mark.parametrize("hold", [rare(False), True])
def test_the_script_that_a_command_names_is_shipped(new_study, slurm, tmp_path, hold):
    command = [sys.executable, "train.py", "steps={steps}", "launches=launches"]
    cluster = SLURM | {"ssh": slurm.ssh | {"job_folder": tmp_path / "remote"}, "hold": hold}
    study = new_study(workload={"command": command}, cluster=cluster)
    shutil.copy(ROOT / "tests/trainer.py", study.folder / "train.py")
    assert study.run().winner
    assert list(tmp_path.glob("remote/test/trials/*/code/launches"))


def test_a_host_that_cannot_be_reached_is_an_error_at_once(new_study, slurm):
    study = new_study(cluster=SLURM | {"ssh": slurm.ssh | {"port": free_ports(1)}})
    with pytest.raises(InputError, match=r"cluster\.ssh: .*refused"):
        study.run()
