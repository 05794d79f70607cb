"""Where a NeMo recipe keeps each knob, size and option."""

from ....knobs import places_in
from ...megatron.worker.describe import MODEL_OPTIONS
from ...worker.paths import Paths

STRATEGY, MODEL, DDP = "trainer.strategy", "model.config", "trainer.strategy.ddp"
PLUGIN = "trainer.plugins"  # in a recipe that has a list of them, the precision's is one item
CALLBACKS = "nemo.lightning.pytorch.callbacks"  # the package

NEMO = Paths(
    model=MODEL,
    ddp=DDP,
    data="data",
    places=places_in("nemo"),
    options=(
        *(f"{MODEL}.{name}" for name in MODEL_OPTIONS),
        f"{STRATEGY}.microbatch_group_size_per_vp_stage",
        f"{STRATEGY}.num_distributed_optimizer_instances",
    ),
)
