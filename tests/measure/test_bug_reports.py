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
    ("ROCm/legacy-rocm-build#5259", "hardware", "GPU Hang",
     "HW Exception by GPU node-4 (Agent handle: 0x1ebc) reason :GPU Hang\n" + TORCHRUN),
    ("ROCm/legacy-rocm-build#4021", "gpu_abort", "access fault",
     " 33%|███Memory access fault by GPU node-3 (Agent handle: 0x5a5c) on address 0x7098. "
     "Reason: Write access to a read-only page.\n" + TORCHRUN),
    ("NVIDIA-NeMo/Megatron-Bridge#836", "gpu_abort", "launch failure",
     "[rank29]:[E1002 12:20:55.123 ProcessGroupNCCL.cpp:1923] Process group watchdog thread "
     "terminated with exception: CUDA error: unspecified launch failure\n"),
    ("pytorch/pytorch#10853", "gpu_abort", "timed out",
     TRACE + "RuntimeError: cuda runtime error (6) : the launch timed out and was terminated"),
    ("triton-lang/triton#2688", "cache_race", ".ttir",
     TRACE + "FileNotFoundError: [Errno 2] No such file or directory: "
     "'/u/.triton/cache/cf/a.ttir.tmp.pid_1_3' -> '/u/.triton/cache/cf/a.ttir'" + TORCHRUN),
    ("pytorch/torchtitan#2146", "cache_race", ".hsaco",
     TRACE + "torch._inductor.exc.InductorError: FileNotFoundError: [Errno 2] No such file or "
     "directory: '/u/triton_cache_25/E5/a.hsaco'"),
    ("triton-lang/triton#11512", "cache_race", "busy",
     TRACE + '  File "/v/triton/runtime/cache.py", line 126, in put\n'
     "OSError: [Errno 16] Device or resource busy: '/scratch/AB'"),
    ("pytorch/pytorch#119698", "cache_race", "JSONDecodeError",
     TRACE + '  File "/v/torch/_inductor/triton_heuristics.py", line 740, in cached_autotune\n'
     "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
     "JSONDecodeError: Expecting value: line 1 column 1 (char 0)"),
    ("Pointcept/PointTransformerV2#7", "driver", "unsupported toolchain",
     TRACE + "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported "
     "toolchain."),
    ("gpustack/gpustack#1254", "driver", "Error 804",
     TRACE + "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 804: forward "
     "compatibility was attempted on non supported HW"),
]  # fmt: skip


@pytest.mark.parametrize(("thread", "cause", "words", "text"), REPORTS, ids=[r[0] for r in REPORTS])
def test_the_cause(log_of, thread, cause, words, text):
    found = measure(log_of(text)).fault
    assert found.cause.name == cause
    assert words in found.line


ABORT = ":0:rocdevice.cpp :3672: Callback: Queue 0x7f Aborting with error : HSA_STATUS_ERROR_"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TRACE + "torch.OutOfMemoryError: HIP out of memory. Tried to allocate", "out_of_memory"),
        (ABORT + "OUT_OF_RESOURCES: The runtime failed. Available Free mem : 6", "out_of_memory"),
        (f"n1:7:7 NCCL WARN HIP failure 'out of memory'\n{NCCL}unhandled", "out_of_memory"),
        (ABORT + "EXCEPTION: An HSAIL operation resulted in a hardware exception", "gpu_abort"),
        (TRACE + "RuntimeError: No HIP GPUs are available", "hardware"),
        (TRACE + "RuntimeError: HIP error: invalid device function", "driver"),
        (TRACE + "OSError: /v/libte.so: undefined symbol: cudnnGetLibConfig", "setup"),
        (TRACE + "JSONDecodeError: Expecting value: line 1 column 1 (char 0)", "crash"),
        (TRACE + "FileNotFoundError: No such file or directory: '/v/triton/bin/ptxas'", "setup"),
    ],
    ids=range(9),
)
def test_their_kin_and_what_only_looks_like_them(log_of, text, cause):
    assert measure(log_of(text)).fault.cause.name == cause
