"""Stands in for pretrain_gpt.py. A larger micro batch is faster, and it saves where it is told to.

It notes its flags in $CALLS, which lies outside the script's folder.
"""

import json
import os
import sys
import time

flags = {}
for word in sys.argv[1:]:
    if word.startswith("--"):
        name, _, value = word[2:].partition("=")
        flags[name] = value or True
    else:
        flags[name] = word if flags[name] is True else f"{flags[name]} {word}"
if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) != "0":
    sys.exit()
with open(os.environ.get("CALLS", os.devnull), "a") as calls:
    variables = {
        name: os.environ.get(name) for name in ("CUDA_DEVICE_MAX_CONNECTIONS", "WORLD_SIZE")
    }
    print(json.dumps({"flags": flags, "variables": variables}), file=calls)
step_ms = 400 + 600 / int(flags["micro-batch-size"])
for step in range(1, min(int(flags.get("exit-interval", flags["train-iters"])), 20) + 1):
    print(
        f" iteration {step}/ 20 | elapsed time per iteration (ms): {step_ms} | lm loss: 6.5E+00 |"
    )
    if "save" in flags:
        os.makedirs(flags["save"], exist_ok=True)
        with open(f"{flags['save']}/latest_checkpointed_iteration.txt", "w") as file:
            print(step, file=file)
        time.sleep(float(os.environ.get("PACE", 0)))
