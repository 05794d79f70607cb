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
        *("data.rampup_batch_size", "optim.config.optimizer", "optim.config.optimizer_cpu_offload"),
    ),
    renamed_options={
        "resume.resume_from_directory": "load",
        "resume.resume_from_path": "load",
        "resume.restore_config.path": "pretrained_checkpoint",
        f"{STRATEGY}.ckpt_optim_fully_reshardable": "dist_ckpt_optim_fully_reshardable",
    },
)
