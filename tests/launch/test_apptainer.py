"""Jobs in real Apptainer. tests/test_real_nemo.py trains in it."""

import hashlib
import io
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from nemo_tune import StudyError
from nemo_tune.tasks.check import checks
from tests.servers import rare
from tests.studies import SLURM, script_study, until

SECRET = 'hf_$(touch ran) "it\'s"\n`id` é'
TELL = """\
echo "$IN_IMAGE $RANK/$WORLD_SIZE $CHOSEN $((MASTER_PORT > 1)) $(cat /data/file)"
printf %s "$HF_TOKEN" | md5sum
cat /proc/[0-9]*/cmdline 2>/dev/null | grep -caF -f <(echo "${HF_TOKEN:0:12}")
true"""


@pytest.mark.parametrize("where", ["local", rare("slurm"), "held", "ssh"])
def test_a_job_keeps_its_own_variables_and_secrets_in_the_image(
    new_jobs, apptainer, request, tmp_path, monkeypatch, where
):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    (data := tmp_path / "data").mkdir()
    (data / "file").write_text("mounted")
    cluster = apptainer | {"gpus_per_node": 2, "env": {"CHOSEN": "studys"}}
    cluster["mounts"].append(f"{data}:/data")
    if where == "local":
        cluster["executor"] = "local"
    else:
        slurm = request.getfixturevalue("slurm")
        cluster["hold"] = where == "held"
    if where == "ssh":  # whose session has its own PATH
        cluster["ssh"] = slurm.ssh | {"job_folder": tmp_path / "remote"}
        request.getfixturevalue("login_path")(shutil.which("apptainer"))
    jobs = new_jobs(TELL, **cluster)
    jobs.start()
    assert jobs.status("ended").exit_code == 0, jobs.log()
    jobs.launcher.close()
    said = jobs.log().splitlines()
    assert {"yes 0/2 studys 1 mounted", "yes 1/2 studys 1 mounted"} <= set(said)
    assert said.count(f"{hashlib.md5(SECRET.encode()).hexdigest()}  -") == 2
    assert said.count("0") == 2  # no command line holds the secret
    files = [file for file in tmp_path.rglob("*") if file.is_file() and not file.is_symlink()]
    assert not [file for file in files if file.name == "ran" or b"hf_$" in file.read_bytes()]


@pytest.fixture
def login_path(slurm):
    """Installs a program for the sandbox's SSH sessions."""
    links = []

    def install(program):
        links.append(slurm.folder / "bin" / program.rpartition("/")[2])
        links[-1].symlink_to(program)

    yield install
    for link in links:
        link.unlink()


def test_a_cancelled_job_leaves_its_container(new_jobs, apptainer):
    jobs = new_jobs("echo $$; exec sleep 600", executor="local", **apptainer)
    jobs.start()
    process = int(until(jobs.log))
    jobs.launcher.cancel(jobs.job)
    jobs.status("ended")
    until(lambda: not psutil.pid_exists(process))


@pytest.fixture
def registry(apptainer):
    """Serves the image on loopback. Returns its name, and the paths that were asked for."""
    blobs, asked = {}, []

    def blob(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        blobs[digest] = data
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": digest,
            "size": len(data),
        }

    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as layer:
        layer.add(apptainer["image"], ".")
    layer = blob("layer.v1.tar", tar.getvalue())
    files = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = {"architecture": "amd64", "os": "linux", "config": {}, "rootfs": files}
    config = blob("config.v1+json", json.dumps(config).encode())
    manifest = {"schemaVersion": 2, "config": config, "layers": [layer]}
    manifest = blob("manifest.v1+json", json.dumps(manifest).encode())
    blobs |= {"1": blobs[manifest["digest"]], "": b"{}"}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            data = blobs.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if data else 404)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}#our/image", asked
        server.shutdown()


def test_a_registrys_image_is_fetched_once(new_study, apptainer, registry):
    name, asked = registry
    # Root would mount a .sif file through a loop device. This is how other users run one.
    env = {"APPTAINER_NO_HTTPS": "1", "APPTAINER_USERNS": "1"}
    cluster = apptainer | {"image": f"{name}:1", "env": env}
    study = script_study(new_study, "[ -e /image/python ] && steps $1", [1], cluster=cluster)
    assert study.run().outcomes == {"ok": 1}
    fetched = len(asked)
    study.edit(space={"env.N": [1, 2]})
    assert study.run().outcomes == {"ok": 2}
    assert len(asked) == fetched > 0 and len(list(study.output.glob("images/*.sif"))) == 1

    study.edit(name="other", cluster={"image": f"{name}:2", "max_retries": 0})
    with pytest.raises(StudyError, match=r"(?s)import the image failed.*cluster\.image"):
        study.run()


def test_an_image_that_cannot_start_is_named_as_the_cause(new_study, apptainer, tmp_path):
    (image := tmp_path / "torn.sif").write_text("half an image")
    study = script_study(new_study, "steps $1", [1], cluster={"image": image, "max_retries": 0})
    assert "cluster.image" in "".join(
        said for passed, said in checks(study.spec, True) if not passed
    )


def test_check_runs_a_job_in_it(new_study, slurm, apptainer):
    study = script_study(new_study, "", [1], cluster=SLURM | apptainer | {"gpu": "cpu"})
    found = list(checks(study.spec, with_job=True))
    assert (True, "The image runs in Apptainer or Singularity.") in found
    assert found[-1] == (True, "A test job ran on CPU.")
