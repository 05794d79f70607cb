"""The flags of a timing run: it starts at step 1, logs each step, and leaves nothing behind."""

from nemo_tune.frameworks.megatron_lm.arguments import Arguments
from nemo_tune.frameworks.megatron_lm.flags import Flags

_SAVING = (
    *("--save", "--save-*", "--*persistent-*", "--async-save", "--replication*", "--log-progress"),
    *("--tensorboard-dir", "--wandb-*", "--config-logger-dir", "--logits-save-*"),
    *("--moe-use-upcycling", "--ckpt-convert-*"),
)
_LOADING = (
    *("--load", "--pretrained-checkpoint", "--finetune", "--ckpt-step"),
    *("--exit-on-missing-checkpoint", "--load-main-params-from-ckpt"),
)
# These would end the run early, or make the window's steps unlike the others.
_INTERRUPTING = (
    *("--exit-interval", "--exit-duration-in-mins", "--exit-signal*", "--adlr-autoresume"),
    *("--enable-ft-package", "--phase-transition-iterations", "--iterations-to-skip"),
    *("--rampup-batch-size", "--step-batch-size-schedule"),
    *("--full-validation", "--eval-*-batch-size"),
    *("--profile", "--use-pytorch-profiler", "--record-memory-history", "--log-params-norm"),
)


def make_timing_run(flags: Flags, steps: int, batch: int) -> None:
    arguments = Arguments.of(flags)
    flags.remove(*_SAVING, *_INTERRUPTING)
    flags.set("--global-batch-size", batch)
    if arguments["use_checkpoint_args"]:  # the model's shape is in the checkpoint
        flags.remove("--use-mp-args-from-checkpoint-args")
        for flag in ("--finetune", "--no-load-optim", "--no-load-rng"):
            flags.set(flag)
    else:
        flags.remove(*_LOADING)

    # Keep the long run's learning rates: Megatron refuses a decay shorter than the warm-up.
    for name in ("train", "lr_decay", "lr_warmup", "lr_wsd_decay"):
        flag = f"--{name.replace('_', '-')}"
        flags.remove(f"{flag}-samples")
        if samples := arguments.count(f"{name}_samples"):
            flags.set(f"{flag}-iters", -(-samples // batch))
    if length := Arguments.of(flags).count("train_iters"):
        flags.set_default("--lr-decay-iters", max(length, steps))
    flags.set("--train-iters", steps)
    flags.set("--log-interval", 1)
    flags.set("--eval-iters", 0)
    flags.set_default("--eval-interval", 1000)  # some releases divide by it even so
    if arguments["num_experts"]:  # an untrained router sends most tokens to a few experts
        flags.set("--moe-router-force-load-balancing")
