"""What kind of message one line of a log is, and which cause its words point to."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    HARMLESS = auto()  # a warning, a notice, a line of source code
    TRACEBACK = auto()  # the next exception ends a process
    HANDLED = auto()  # the next exception was caught, and is only shown
    IGNORED = auto()  # Python says so of the traceback that follows
    CHAIN = auto()  # the next exception wraps the last
    HINT = auto()  # NCCL's warning: it explains NCCL's vague error, if one follows
    CACHE_FRAME = auto()  # a traceback's line in the code that reads a compiler's cache
    SIGN = auto()  # words that name their cause, whoever prints them
    ERROR = auto()  # an exception
    ABORT = auto()  # an exception of C++, which has no traceback
    SIGNAL = auto()  # a process died of its own fault
    KILL = auto()  # a process was ended or not launched, often for another's fault
    ECHO = auto()  # what the launcher and the other ranks say once one rank has died
    COMPLAINT = auto()  # a shell's or a tool's: scripts often carry on after one


@dataclass(frozen=True)
class Message:
    kind: Kind
    cause: str = "crash"
    rank: str | None = None  # of its writer, where the line is labelled
    is_exception: bool = False  # the last line of a traceback


def _table(**patterns: str) -> dict[str, re.Pattern[str]]:
    return {name: re.compile(pattern, re.I) for name, pattern in patterns.items()}


_SIGNS = _table(
    void=r"nemo-tune void:",
    host_memory=r"oom[-_]kill(?:er| event|ed)|task \d[\d,-]*: Out Of Memory"
    r"|DefaultCPUAllocator: (?:can't allocate|not enough)|exceeded (?:job )?memory limit",
    out_of_memory=r"\b(?:cuda|hip|cudnn|triton)\b.{0,40}\bout of memory|OutOfMemoryError\b"
    r"|_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|_STATUS_ALLOC_FAILED"
    r"|Failed to (?:CUDA|HIP) (?:c|m)alloc|hipErrorOutOfMemory|rocblas_status_memory_error"
    r"|miopenStatusAllocFailed|Aborting with error ?: HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    hardware=r"uncorrectable (?:ECC|NVLink)|fallen off the bus|GPU is lost|GPU requires reset"
    r"|system not yet initialized|busy or unavailable|peer GPU memory over nvlink"
    r"|CUDA (?:unknown error|driver initialization failed)|No (?:CUDA|HIP) GPUs are available"
    r"|no (?:CUDA|ROCm)-capable device|HW Exception by GPU|hipErrorECCNotCorrectable|NVRM: Xid"
    r"|Unable to determine the device handle|amdgpu.*GPU reset|CUDA error: unknown error",
    gpu_abort=r"Memory access fault by GPU|Aborting with error ?: HSA_STATUS_ERROR"
    r"|unspecified launch failure|launch timed out and was terminated|hipErrorLaunchFailure",
    node_failure=r"DUE TO NODE FAILURE|Node failure on ",
    preemption=r"DUE TO (?:PREEMPTION|JOB REQUEUE)",
    time_limit=r"DUE TO TIME LIMIT",
    disk_full=r"No space left on device|Disk quota exceeded",
    numerics=r"found (?:NaN|Inf) in local|Unexpected result (?:nan|-?inf)\b"
    r"|loss scale already at minimum",
    collective_timeout=r"caught collective operation timeout|watchdog got stuck",
    image=r"pyxis: (?:failed to import|couldn't start container|container start failed"
    r"|container was not started)|(?:enroot|apptainer|singularity) could not import"
    r"|FATAL:.*(?:container creation failed|could not open image|Unable to handle \w+://)",
    model_access=r"GatedRepoError|access a gated repo",
    driver=r"unsupported (?:toolchain|display driver|PTX version)|Driver/library version mismatch"
    r"|forward compatibility was attempted|driver (?:version is insufficient|on your system is too)"
    r"|no kernel image|kernel image is invalid|invalid device function|hipErrorNoBinaryForGpu"
    r"|cuDNN version incompatibility|_SUBLIBRARY_(?:VERSION_MISMATCH|LOADING_FAILED)"
    r"|not supported in the installed CUDA driver|Unsupported (?:\.version|gpu architecture)"
    r"|rocBLAS error: Cannot read",
    setup=r"nemo-tune error:",
)
_SETTING = (
    r"parallel|\b[tpcev]p\b|pipeline|micro.?batch|batch.size|fp[48]|recompute|overlap|cuda.?graph"
    r"|layers|heads|query.groups|expert|\bmoe|fsdp|offload|dispatcher|distributed.optimizer"
)
_REFUSAL = (
    r"\b(?:must|should|cannot|can not|can't|only|requires?|needs?)\b|not (?:\w+ )?support"
    r"|unsupported|(?:in|not )compatible|not allowed"
)
_CACHE = (
    r"\.triton/|triton[_-]?cache|torchinductor|inductor[_-]?cache|torch_extensions|\.tmp\.pid_"
    r"|\.cache/(?:flashinfer|miopen)|\.deep_gemm/|transformers_modules"
)
# How a file fails that another rank is writing, moving or removing.
TORN_FILE = re.compile(
    r"JSONDecodeError|EOFError|UnpicklingError|File exists|(?:resource|file) busy"
    r"|Directory not empty|file too short|invalid ELF header|Stale file handle"
)
_CACHE_FRAME = re.compile(r'File ".*/(?:triton/(?:runtime|compiler)|_inductor)/')
# What the words of an error say of its cause. The first that fits holds.
_MEANINGS = _table(
    tp_overlap=r"userbuffer|UB_SKIPMC|MPI_Init_thread",
    image=r"error: pyxis: |launch failed: Plugin",
    cache_race=rf"^(?=.*(?:{_CACHE})).*(?:No such file|{TORN_FILE.pattern})",
    file_system=r"Stale file handle|Input/output error|transport endpoint|Text file busy"
    r"|Errno 16\]|No locks available",
    setup=r"ModuleNotFoundError|ImportError|SyntaxError|No such file|Permission denied"
    r"|FileNotFoundError|Read-only file system|(?:Repository|LocalEntry)NotFoundError"
    r"|OfflineModeIsEnabled|no NVIDIA driver|out of shared memory|Too many open files"
    r"|undefined symbol|GLIBC\w*_[\d.]+' not found|not compiled with CUDA|invalid device ordinal"
    r"|Ninja is required|find C compiler|Error building extension|CUDA_HOME|binary incompatibility"
    r"|CERTIFICATE_VERIFY_FAILED|api.key not configured",
    network=r"unhandled system error|network error|nccl(?:System|Remote)Error|NET/(?:IB|OFI|Socket)"
    r"|Dist(?:Network|Store)Error|address already in use|Connection (?:refused|timed out)"
    r"|socket (?:has timed out|timeout)|No route to host|Network is unreachable"
    r"|Rendezvous(?:Timeout|Connection)Error|NCCL error.*internal error|ncclInternalError"
    r"|Timed out (?:initializing|waiting|after)|gloo.*timeout|ibv_\w+ failed",
    host_memory=r"Cannot allocate memory|bad_alloc|killed by signal: Killed",
    refused=r"divisible by|multiple of \d"
    rf"|^(?=(?:Assertion|Value|Runtime|NotImplemented)Error)(?=.*(?:{_SETTING}))(?=.*(?:{_REFUSAL}))",
)

# The labels of srun, torchrun, PyTorch, NeMo-Run and Ray.
_LABELS = re.compile(r"(?: *\d+: ?|\[[\w:.-]+\]:(?: (?! {3}\S))?|\S+/\d+ |\([^()]*pid=[^()]*\) )*")
_EXCEPTION = re.compile(r"\b(?:[A-Z]\w*|nccl\w+)?(?:Error|Exception)(?<!\bError)(?::|$)")
_LOW_LEVEL = re.compile(
    r"Warning\b|\bwarning\b|\bWARN(?:ING)?\b|(?<!=)\b(?:INFO|DEBUG)\b|\[NeMo [WID] "
    r"|(?:^|[\[ ])[WI]\d{3,4} |\[[WI] "
)
_CARRIES_ON = re.compile(
    r"\b(?:retrying|will retry|falling back|ignoring|skipping)\b|\blspci: ", re.I
)
# A sentence that speaks of an error: advice, or a notice of an optional import.
_MENTION = re.compile(
    r"\b(?:if|avoid|prevent|in case of|(?:could not|cannot|failed to|unable to) import)\b", re.I
)
_TRACEBACK = "Traceback (most recent call last)"
_HANDLED = re.compile(r"\bimport\b.* Traceback \(most", re.I)  # of an optional import
_IGNORED = re.compile(r"Exception ignored |--- Logging error")
_ECHO = re.compile(
    r"ChildFailedError|SignalException|Connection (?:closed|reset)|Broken pipe|SIGTERM"
    r"|ProcessRaisedException|KeyboardInterrupt"
)
# Lines that are no exception of Python's. The first that fits holds.
_FORMS = {
    Kind.CHAIN: re.compile(r"^During handling of the above|^The above exception was"),
    Kind.ABORT: re.compile(r"\bwhat\(\): |Assertion `.*[`'] failed|with UB_SKIPMC|MPI_Init_thread"),
    Kind.SIGNAL: re.compile(
        r"\bSIG(?:SEGV|BUS|ILL|FPE)\b|Segmentation fault|Bus error|Illegal instruction"
        r"|Floating point exception"
    ),
    Kind.KILL: re.compile(
        r"\(SIG(?:ABRT|KILL)\)|Fatal Python error|error: pyxis: |launch failed: "
    ),
    Kind.COMPLAINT: re.compile(
        r": (?:command )?not found|No such file or directory|Permission denied|Exec format error"
        r"|(?:unrecognized|invalid) option|: error: (?:unrecognized arguments|argument |the foll)"
        r"|symbol lookup error|GLIBC\w*_[\d.]+' not found"
    ),
}

# Only a line that holds one of these, in any case, can be more than harmless.
KEYWORDS = (
    *("error", "exception", "traceback", "of memory", "nemo-tune ", "due to ", "(sig"),
    *("oom-kill", "oom_kill", "uncorrectable", "gpu is lost", "off the bus", "unavailable"),
    *("watchdog", "what():", "nccl warn", "pyxis: ", "enroot ", "segmentation", "illegal instr"),
    *("failed to cuda", "alloc_failed", "node failure", "assertion", "cpuallocator"),
    *("no space", "quota", " in local", "gated repo", "ub_skipmc", "mpi_init"),
    *(
        "access fault",
        "nvrm: ",
        "device handle",
        "version mismatch",
        "glibc",
        "ptxas",
        "nvcc fatal",
    ),
    *("could not import", "fatal:", "/triton/", "/_inductor/", "gpu reset"),
)


def message_in(line: str) -> Message:
    labels = _LABELS.match(line)
    assert labels
    text = line[labels.end() :].rstrip()
    numbers = re.findall(r"\d+", labels[0])
    exception = _EXCEPTION.search(text)
    kind, cause = _kind_and_cause(text, exception)
    return Message(kind, cause, numbers[-1] if numbers else None, bool(exception))


def _kind_and_cause(text: str, exception: re.Match[str] | None) -> tuple[Kind, str]:
    cause, sign = _first_fit(_SIGNS, text)
    if "nemo-tune void:" in text or "nemo-tune error:" in text:
        return Kind.SIGN, cause
    # A log level counts only before the error's own words, which may speak of warnings.
    lead = text[: min((found.start() for found in (exception, sign) if found), default=None)]
    if "NCCL WARN" in lead and sign:
        return Kind.HINT, cause
    if _CACHE_FRAME.search(text):
        return Kind.CACHE_FRAME, cause
    if _IGNORED.search(text):
        return Kind.IGNORED, cause
    if _HANDLED.search(text) or (_TRACEBACK in text and _is_harmless(text, lead)):
        return Kind.HANDLED, cause
    if _is_harmless(text, lead):
        return Kind.HARMLESS, cause
    if _TRACEBACK in text:
        return Kind.TRACEBACK, cause
    if sign:
        return Kind.SIGN, cause
    if _ECHO.search(text):
        return Kind.ECHO, "network" if "Connection" in text else cause
    if exception:
        return Kind.ERROR, _first_fit(_MEANINGS, text[exception.start() :])[0]
    kind = next((kind for kind, form in _FORMS.items() if form.search(text)), Kind.HARMLESS)
    return kind, "setup" if kind == Kind.COMPLAINT else _first_fit(_MEANINGS, text)[0]


def _is_harmless(text: str, lead: str) -> bool:
    """Source code in a traceback is indented, and so are the further lines of NeMo's notices."""
    is_mention = lead != text and _MENTION.search(lead)
    return bool(
        text.startswith("    ") or _LOW_LEVEL.search(lead) or _CARRIES_ON.search(text) or is_mention
    )


def _first_fit(table: dict[str, re.Pattern[str]], text: str) -> tuple[str, re.Match[str] | None]:
    fits = ((name, found) for name, pattern in table.items() if (found := pattern.search(text)))
    return next(fits, ("crash", None))
