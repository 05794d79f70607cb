"""The flags of a timing run: it starts at step 1, logs each step, and leaves nothing behind."""

from nemo_tune.frameworks.megatron_lm.arguments import Arguments
from nemo_tune.frameworks.megatron_lm.flags import Flags

# These reach the user's real run: its checkpoints, logs, records and job.
OUTSIDE = (
    *("--save", "--save-*", "--*persistent-*", "--async-save", "--replication*", "--log-progress"),
    *("--tensorboard-dir", "--wandb-*", "--config-logger-dir", "--logits-save-*"),
    *("--moe-use-upcycling", "--ckpt-convert-*", "--ckpt-pg-tensors-cache-*"),
    *("--result-rejected-tracker-filename", "--dump-*", "--flight-recorder-*", "--*-trace-path"),
    *("--one-logger-*", "--otel-*", "--adlr-autoresume", "--enable-ft-package"),
    *("--profile", "--use-pytorch-profiler", "--record-memory-history", "--memory-snapshot-path"),
    # Those of forks.
    *("--mlflow-*", "--comet-*", "--aim-*", "--*-save-dir", "--*-save-path", "--trigger-path"),
    *("--log-dir", "--output-dir", "--codecarbon-dir", "--kill-switch-*", "--*-trigger"),
)
LOADING = (
    *("--load", "--pretrained-checkpoint", "--finetune", "--ckpt-step"),
    *("--exit-on-missing-checkpoint", "--load-main-params-from-ckpt"),
)
# These would end the run early, or make the window's steps unlike the others.
_INTERRUPTING = (
    *("--exit-interval", "--exit-duration-in-mins", "--exit-signal*"),
    *("--phase-transition-iterations", "--iterations-to-skip", "--log-params-norm"),
    *("--rampup-batch-size", "--step-batch-size-schedule"),
)
_NEED_THE_INDEX = ("--dataloader-fast-cache-load", "--dataloader-defer-npy-index-mmap")


def left_out(flags: Flags) -> tuple[str, ...]:
    """Patterns. With --use-checkpoint-args the model's shape is in the checkpoint, so it loads."""
    loading = (
        ("--use-mp-args-from-checkpoint-args",) if "--use-checkpoint-args" in flags else LOADING
    )
    return (*OUTSIDE, *_INTERRUPTING, *loading)


def make_timing_run(flags: Flags, steps: int, batch: int, own_index: str | None = None) -> None:
    """The data's index depends on the run's length, so that stays, and the run exits early.

    `own_index` is a folder for a run whose samples are not the user's, and so need another index.
    """
    arguments = Arguments.of(flags)
    flags.remove(*left_out(flags))
    flags.set("--global-batch-size", batch)
    if arguments["use_checkpoint_args"]:
        for flag in ("--finetune", "--no-load-optim", "--no-load-rng"):
            flags.set(flag)
    flags.set("--log-interval", 1)
    flags.set("--no-one-logger")
    if arguments["num_experts"]:  # an untrained router sends most tokens to a few experts
        flags.set("--moe-router-force-load-balancing")

    length = arguments.count("train_iters") or arguments.count("train_samples") // batch
    has_index = not (own_index or arguments["mock_data"]) and length > steps
    if has_index:
        flags.set("--exit-interval", steps)
    else:
        _shorten(flags, arguments, steps, batch)
        if own_index and not arguments["mock_data"]:
            flags.set("--data-cache-path", own_index)
    # Validation has an index too, which is kept unless validation would come within the run.
    validates = arguments.count("eval_interval", steps + 1) <= steps
    ramps_up = arguments["rampup_batch_size"] or arguments["step_batch_size_schedule"]
    if validates or ramps_up or not has_index:
        flags.remove(*_NEED_THE_INDEX, "--full-validation", "--eval-*-batch-size")
        flags.set("--eval-iters", 0)
        flags.set_default("--eval-interval", 1000)  # some releases divide by it even so


def _shorten(flags: Flags, arguments: Arguments, steps: int, batch: int) -> None:
    """Keep the long run's learning rates: Megatron refuses a decay shorter than the warm-up."""
    for name in ("train", "lr_decay", "lr_warmup", "lr_wsd_decay"):
        flag = f"--{name.replace('_', '-')}"
        flags.remove(f"{flag}-samples")
        if samples := arguments.count(f"{name}_samples"):
            flags.set(f"{flag}-iters", -(-samples // batch))
    if length := Arguments.of(flags).count("train_iters"):
        flags.set_default("--lr-decay-iters", max(length, steps))
    flags.set("--train-iters", steps)
