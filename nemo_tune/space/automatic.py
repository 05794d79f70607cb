"""What `auto` stands for, where that follows from the model or the cluster.

Each function's docstring is its entry in the manual.
"""

from collections.abc import Callable, Sequence

from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Value

Automatic = Callable[[Scenario], Sequence[Value]]
AUTOMATIC: dict[str, Automatic] = {}


def _automatic(function: Automatic) -> Automatic:
    AUTOMATIC[function.__name__] = function
    return function


def _divisors(number: int, most: int) -> list[Value]:
    return [n for n in range(1, min(number, most) + 1) if number % n == 0]


def _powers_of_two(most: int) -> list[Value]:
    return [2**n for n in range(max(most, 1).bit_length())]


@_automatic
def nodes(scenario: Scenario) -> list[Value]:
    """Powers of two, and `cluster.nodes`"""
    return list(dict.fromkeys([*_powers_of_two(scenario.nodes), scenario.nodes]))


@_automatic
def tp(scenario: Scenario) -> list[Value]:
    """Divisors of the GPUs, up to a node's, or 16 where NVLink spans nodes"""
    spans_nodes = scenario.gpu and scenario.gpu.link_domain
    return _divisors(scenario.gpus, 16 if spans_nodes else scenario.gpus_per_node)


@_automatic
def pp(scenario: Scenario) -> list[Value]:
    """Divisors of the GPUs, up to the layers or 64"""
    return _divisors(scenario.gpus, min(scenario.layers or 16, 64))


@_automatic
def cp(scenario: Scenario) -> list[Value]:
    """1, 2, and powers of two that leave a GPU 2,048 tokens"""
    most = max(2, (scenario.seq_length or 0) // 2048)
    return _powers_of_two(min(scenario.gpus, most))


@_automatic
def vp(scenario: Scenario) -> list[Value]:
    """Divisors of the layers, or of the next multiple of 8, up to 24"""
    layers = scenario.layers
    if not layers:
        return [1, 2, 4]
    padded = -(-layers // 8) * 8  # 126 layers split as 128, with the embedding and the loss
    return [n for n in range(1, min(padded // 2, 24) + 1) if layers % n == 0 or padded % n == 0]


@_automatic
def ep(scenario: Scenario) -> list[Value]:
    """Divisors of the experts"""
    return _divisors(scenario.experts or 1, scenario.gpus)


@_automatic
def etp(scenario: Scenario) -> Sequence[Value]:
    """As `tp`, with experts"""
    return tp(scenario) if scenario.experts else [None]


@_automatic
def micro_batch_size(scenario: Scenario) -> list[Value]:
    """Powers of two up to 16, and 3 and 6 if they divide the batch. 1 when packed"""
    if scenario.packed:
        return [1]
    batch = scenario.defaults.get("global_batch_size", 8)
    sizes = _powers_of_two(min(batch, 16))
    if scenario.runs_worker:
        sizes += [size for size in (3, 6) if batch % size == 0]
    return sizes


@_automatic
def recompute_layers(scenario: Scenario) -> list[Value]:
    """All, a quarter, an eighth"""
    return [None, *filter(None, (scenario.layers // 4, scenario.layers // 8))]


@_automatic
def offload_layers(scenario: Scenario) -> list[Value]:
    """0 to 3 quarters"""
    return list(dict.fromkeys(scenario.layers * quarters // 4 for quarters in range(4)))


@_automatic
def precision(scenario: Scenario) -> list[Value]:
    """`bf16`, and `fp8` where the GPU has it"""
    return ["bf16", "fp8"] if scenario.gpu and scenario.gpu.fp8_tflops else ["bf16"]
