"""A user's folder with a script in it, and stand-ins for what their site has."""

import json
import os
import shutil
from pathlib import Path

from nemo_tune.spec import read
from tests.studies import nemo_tune

HERE = Path(__file__).parent
EXAMPLES = sorted(file.parent.name for file in HERE.glob("examples/*/expected.json"))
FLAGS = (
    "--num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 128 --vocab-size 1024 "
    "--tensor-model-parallel-size 1 --micro-batch-size 1 --global-batch-size 16 --bf16 "
    "--train-iters 2000 --mock-data"
)
HEADER = "#!/bin/bash\n#SBATCH --nodes=1 --ntasks-per-node=1\n#SBATCH --gres=gpu:2\n"


class Site:
    def __init__(self, root, monkeypatch, stand_ins):
        self.folder, self.output = root / "user", root / "study"
        self.study, self._calls = self.folder / "study.yaml", root / "calls"
        self.submissions = root / "submissions"
        self.folder.mkdir()
        (root / "stand-ins").mkdir(exist_ok=True)
        for name in stand_ins:
            shutil.copyfile(HERE / "examples/bin" / name, root / "stand-ins" / name)
            (root / "stand-ins" / name).chmod(0o755)
        shutil.copy(HERE / "program.py", self.folder / "pretrain_gpt.py")
        monkeypatch.setenv("PATH", f"{root / 'stand-ins'}:{os.environ['PATH']}")
        monkeypatch.setenv("CALLS", str(self._calls))
        monkeypatch.setenv("SBATCH_CALLS", str(self.submissions))

    def take_example(self, name):
        shutil.copytree(HERE / "examples" / name, self.folder, dirs_exist_ok=True)
        return json.loads((self.folder / "expected.json").read_text())

    def put(self, files):
        for name, text in files.items():
            (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
            file.chmod(0o755)

    def write_study(self, arguments=(), workload=None, cluster=None, **sections):
        study = {
            "name": "test",
            "output": str(self.output),
            "workload": {"script": ["train.sbatch", *arguments], **(workload or {})},
            "cluster": {"executor": "local", "gpu": "h100", **(cluster or {})},
            "space": {"switches": "recipe", "micro_batch_size": [4]},
            "objective": {"steps": [3, 6]},
            "search": {"sampler": "grid", "baseline": False, "confirm": 0},
        }
        self.study.write_text(json.dumps(study | sections))
        return read(self.study)

    def cli(self, command, *words):
        return nemo_tune(command, self.study, *words)

    def calls(self):
        lines = self._calls.read_text().splitlines() if self._calls.exists() else []
        return [json.loads(line) for line in lines]

    def contents(self):
        """Of every file, link and folder."""
        paths = sorted(self.folder.rglob("*"))
        return {
            p: os.readlink(p) if p.is_symlink() else p.is_dir() or p.read_bytes() for p in paths
        }
