"""Stands in for a training script, to show faults and timings that real NeMo cannot be made to.

Arguments are key=value. A step takes `times` (one value, or tp:value,...) in the log, and `pace`
in real seconds. `fault` names what goes wrong, for the tp in `on` and in its first `tries` jobs.
"""

import os
import sys
import time

options = dict(word.split("=", 1) for word in sys.argv[1:])
tp = options.get("tp", "1")
if os.environ["RANK"] != "0":
    sys.exit()

with open(options["launches"], "a+") as launches:
    launches.write(f"{tp} {os.environ.get('SLURMD_NODENAME', 'local')} {time.time()}\n")
    launches.seek(0)
    attempt = sum(line.split()[0] == tp for line in launches)

times = options.get("times", tp)
step_time = dict(pair.split(":") for pair in times.split(","))[tp] if ":" in times else times
is_hit = tp in options.get("on", tp).split(",") and attempt <= int(options.get("tries", 99))
fault = options.get("fault") if is_hit else None
LINES = {
    "oom": "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "ecc": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "collective": "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)",
    "void": "nemo-tune void: tp is 1, and 2 was asked for",
    "host": f"slurmstepd: error: Detected 1 oom_kill event in StepId={tp}.0",
    "hang": "starting",
}

if fault == "import":
    import a_missing_module  # noqa: F401
if fault == "crash":
    raise AssertionError(f"pid {os.getpid() + 10_000} found no shard")
if fault == "nccl":
    sys.exit("torch.distributed.DistBackendError: NCCL error: unhandled system error")
if fault == "leak":
    raise RuntimeError(f"the token {os.environ['HF_TOKEN']} was refused")
if fault in LINES:
    print(LINES[fault])
    time.sleep(600)
for step in range(3 if fault in ("short", "stall") else int(options["steps"])):
    time.sleep(float(options.get("pace", 0)))
    print(
        f"Training epoch 0, iteration {step}/100 | global_step: {step} | "
        f"reduced_train_loss: {'nan' if fault == 'nan' else 2.5} | "
        f"peak_memory_usage: {2**35 // int(tp)} | train_step_timing in s: {step_time}"
    )
if fault == "stall":
    time.sleep(600)
