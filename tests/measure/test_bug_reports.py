"""Failures from public bug threads, rebuilt around each tool's message. Model-labelled.

Where a thread's excerpt shows only a warning, the error that the tool then raises is added.
"""

import pytest

from nemo_tune.measure import measure

TRACE = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
CHAIN = "\nThe above exception was the direct cause of the following exception:\n\n"
TORCHRUN = f"\n{TRACE}torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
SPANK = (
    "\nslurmstepd: error: spank: required plugin spank_pyxis.so: task_init() failed with rc=-1"
    "\nsrun: error: n1: task 0: Exited with exit code 1\n"
)
NCCL = f"{TRACE}torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, "
WORKER = f"{TRACE}RuntimeError: DataLoader worker (pid 71) is killed by signal: "

# The thread, the right cause, words of the line to quote, and the log.
REPORTS = [
    ("NVIDIA/pyxis#6", "image", "seccomp",
     "slurmstepd: error: pyxis: seccomp filter failed" + SPANK),
    ("NVIDIA/pyxis#61", "image", "pyxis",
     "slurmstepd: error: pyxis: container start failed with error code: 1\n"
     "slurmstepd: error: pyxis:     enroot-switchroot: failed to execute: /bin/bash: "
     "No such file or directory" + SPANK),
    ("NVIDIA/pyxis#4", "image", "Plugin",
     "srun: error: task 0 launch failed: Plugin initialization failed\n"),
    ("NVIDIA/pyxis#122", "image", "pyxis",
     "22: slurmstepd: error: pyxis: container start failed with error code: 1\n"
     "22: slurmstepd: error: pyxis:     71 Segmentation fault (core dumped) | pwck" + SPANK),
    ("NVIDIA/pyxis#84", "setup", "task_prolog",
     "slurmstepd: error: Could not run slurm task_prolog [/a]: No such file or directory\n"
     "srun: error: n1: task 0: Exited with exit code 1\n"),
    ("NVIDIA/nccl#1241", "crash", "invalid usage",
     NCCL + "invalid usage, NCCL version 2.17.1\nncclInvalidUsage: This usually reflects invalid "
     "usage of NCCL library.\nLast error:" + TORCHRUN),
    ("NVIDIA/nccl#833", "network", "nternal",
     NCCL + "internal error\nncclInternalError: Internal check failed." + TORCHRUN),
    ("NVIDIA/nccl#846", "crash", "cuda error",
     "n1:7:7 [0] NCCL INFO NET/Plugin: Failed to find ncclNetPlugin_v6 symbol.\n"
     "n1:7:7 [0] NCCL WARN Cuda failure 'invalid argument'\n" + NCCL + "unhandled cuda error\n"),
    ("NVIDIA/nccl#1589", "network", "system error",
     "n1:7:7 [0] NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-a, "
     "error: No such file or directory (2)\n" + NCCL + "unhandled system error" + TORCHRUN),
    ("NVIDIA/Megatron-LM#176", "crash", "last epoch",
     TRACE + "AssertionError: last epoch number of samples exceeded max value." + TORCHRUN),
    ("NVIDIA/Megatron-LM#942", "crash", "device-side",
     TRACE + "RuntimeError: CUDA error: device-side assert triggered\n"
     "CUDA kernel errors might be asynchronously reported at some other API call" + TORCHRUN),
    ("NVIDIA/Megatron-LM#1882", "crash", "cuDNN",
     TRACE + "RuntimeError: fused_attn.cu:373 in function operator(): cuDNN Error: 3" + TORCHRUN),
    ("NVIDIA/Megatron-LM#782", "network", "Timed out",
     TRACE + "RuntimeError: Timed out initializing process group in store based barrier on "
     "rank: 0, for key: store_based_barrier_key:1" + TORCHRUN),
    ("NVIDIA/Megatron-LM#1657", "host_memory", "Killed",
     WORKER + "Killed.\n" + CHAIN + TRACE + "RuntimeError: DataLoader worker exited unexpectedly"),
    ("NVIDIA/Megatron-LM#878", "setup", "shared memory",
     WORKER + "Bus error. It is possible that dataloader's workers are out of shared memory.\n"
     "Exception ignored in atexit callback: <function f>\n" + TRACE + "RuntimeError: no worker"),
    ("ROCm/Megatron-LM#85", "refused", "sequence parallelism",
     TRACE + "AssertionError: When using MoE and tensor parallelism, sequence parallelism must "
     "be used." + TORCHRUN),
    ("NVIDIA-NeMo/Speech#8992", "crash", "index out of bounds",
     "IndexKernel.cu:92: operator(): block: [3,0,0], thread: [64,0,0] Assertion `index < size && "
     '"index out of bounds"` failed.\n'),
    ("NVIDIA-NeMo/Speech#12637", "host_memory", "Cannot allocate",
     "".join(f"[ip-10-0-0-1:2]:{line}\n" for line in TRACE.splitlines())
     + "[ip-10-0-0-1:2]:OSError: [Errno 12] Cannot allocate memory" + TORCHRUN),
    ("NVIDIA-NeMo/RL#1155", "host_memory", "mmap",
     TRACE + "RuntimeError: unable to mmap 8216 bytes from file <a>: Cannot allocate memory (12)"),
    ("NVIDIA-NeMo/Speech#12205", "crash", "Aborted",
     WORKER + "Aborted.\n" + CHAIN + TRACE + "RuntimeError: DataLoader worker exited unexpectedly"),
]  # fmt: skip


@pytest.mark.parametrize(("thread", "cause", "words", "text"), REPORTS, ids=[r[0] for r in REPORTS])
def test_the_cause(log_of, thread, cause, words, text):
    found = measure(log_of(text)).fault
    assert found.cause.name == cause
    assert words in found.line
