"""python -m benchmarks.verify .venv-bridge/bin/python FOLDER

Trains tiny models in real Megatron-LM on CPU, each in several layouts from one set of weights, as
`verify` does. FOLDER keeps the logs, and a run whose log is there is not repeated. Only the losses
are judged: the learning rates that a log prints would give each fault away.
"""

import itertools
import os
import sys
from pathlib import Path
from typing import Any

from nemo_tune.frameworks.megatron_lm.verification import verifying_command
from nemo_tune.frameworks.worker.job import Stretch
from nemo_tune.verify.curves import LIMIT, Curve, curve_of, widest_gap
from nemo_tune.verify.verdict import STEPS
from tests.frameworks.warm_python import run_ranks, warm_python

CHAIN = Path(__file__).with_name("pretrain.py")
COUNTING = Path(__file__).parents[2] / "studies/cpu_megatron_pretrain.py"
FLAGS = (
    "--num-layers 2 --hidden-size 32 --num-attention-heads 2 --swiglu --normalization RMSNorm "
    "--position-embedding-type rope --disable-bias-linear --attention-dropout 0 --hidden-dropout 0 "
    "--seq-length 32 --max-position-embeddings 32 --tokenizer-type NullTokenizer --vocab-size 63 "
    "--make-vocab-size-divisible-by 32 --micro-batch-size 8 --global-batch-size 8 --bf16 "
    "--train-iters 2000 --lr-warmup-iters 30 --lr-decay-style cosine --eval-iters 0 "
    "--eval-interval 1000 --transformer-impl local --distributed-backend gloo --num-workers 0"
)
# Each has a script, a learning rate and flags.
JOBS = {
    "dense": (CHAIN, 3e-3, ""),
    "dropout": (CHAIN, 3e-3, "--hidden-dropout 0.1 --attention-dropout 0.1 --seed 2"),
    "learnt by heart": (COUNTING, 1e-2, ""),
}
# Each has its ranks and flags.
LAYOUTS = {
    "plain": (1, ""),
    "mbs 4": (1, "--micro-batch-size 4"),
    "tp 2": (2, "--tensor-model-parallel-size 2 --sequence-parallel"),
    "pp 2": (2, "--pipeline-model-parallel-size 2 --micro-batch-size 4"),
}
FAULTS = {"doubled": 2, "halved": 0.5}  # the learning rate


def trained(python: str, log: Path, ranks: int, line: str, **stretch: Any) -> Curve:
    if not log.exists():
        command = verifying_command(Stretch(f"torchrun {line}", **stretch), python)
        partial = log.with_suffix(".partial")
        if not run_ranks(command, ranks, partial):
            raise SystemExit(f"A run failed. See {partial}")
        partial.rename(log)
    return curve_of(log.read_text().splitlines())


def gaps_of(
    python: str, folder: Path, script: Path, rate: float, flags: str
) -> dict[str, list[float]]:
    """Of each pair of layouts, and of each layout with each fault."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = str(folder / "weights")

    def run(name: str, ranks: int = 1, more: str = "", factor: float = 1) -> Curve:
        line = f"{script} {FLAGS} --lr {rate * factor} {flags} {more}"
        log = folder / f"{name}.log"
        if name == "weights":
            return trained(python, log, ranks, line, steps=1, save=weights)
        return trained(python, log, ranks, line, steps=STEPS, load=weights)

    run("weights")
    sound = [run(name, *layout) for name, layout in LAYOUTS.items()]
    pairs = {"sound": list(itertools.combinations(sound, 2))}
    for name, factor in FAULTS.items():
        pairs[name] = list(itertools.product(sound, [run(name, factor=factor)]))
    gaps = {kind: itertools.starmap(widest_gap, pairs[kind]) for kind in pairs}
    return {kind: [abs(gap.share) for gap in gaps[kind] if gap] for kind in gaps}


def main(python: str, folder: str) -> None:
    print(f"Pairs over the limit of {LIMIT:.0%}, and the range of their widest gaps")
    with warm_python(os.path.abspath(python), "megatron") as warm:
        for name, job in JOBS.items():
            found = gaps_of(warm, Path(folder, name).absolute(), *job)
            cells = [
                f"{kind} {sum(gap > LIMIT for gap in gaps)}/{len(gaps)} "
                f"({min(gaps):.2%} to {max(gaps):.2%})"
                for kind, gaps in found.items()
            ]
            print(f"{name:16}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
