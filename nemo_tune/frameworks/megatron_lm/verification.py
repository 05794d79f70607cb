"""The flags of a stretch of the real run: its schedule, data and router, in folders of ours."""

import shlex

from nemo_tune.frameworks.megatron_lm import vocabulary
from nemo_tune.frameworks.megatron_lm.arguments import TP, Arguments
from nemo_tune.frameworks.megatron_lm.command_line import parse
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.timing import OUTSIDE
from nemo_tune.frameworks.worker.job import Stretch

# These would end the stretch early, or start it elsewhere.
_INTERRUPTING = (
    *("--exit-duration-in-mins", "--exit-signal*", "--exit-on-missing-checkpoint"),
    *("--use-mp-args-from-checkpoint-args", "--override-ckpt-iteration"),
)
_WAYS_TO_SAVE = ("async_save", "use_persistent_ckpt_worker")
_WEIGHTS_ONLY = ("--finetune", "--no-load-optim", "--no-load-rng")
_OWN_WEIGHTS = ("--load", "--pretrained-checkpoint", "--ckpt-step")
# With another interval the validation's index is another, and these two refuse to build one.
_OWN_VALIDATION = (
    *("--start-eval-at-iter", "--dataloader-fast-cache-load", "--dataloader-defer-npy-index-mmap"),
)
_EVAL_ITERS = 2


def verifying_command(stretch: Stretch, python: str) -> list[str]:
    """What each task runs, where the stretch's text is a command line."""
    line = parse(_words_of(stretch.text))
    flags = Flags(line.flags)
    removed, added = verifying_edits(stretch, Arguments.of(flags))
    flags.remove(*removed)
    folder = ["env", "-C", line.folder] if line.folder else []
    return [*folder, *line.program(python), *flags.words(), *added]


def verifying_edits(stretch: Stretch, arguments: Arguments) -> tuple[list[str], list[str]]:
    """The patterns of the flags to remove from a run with these arguments, and words to add."""
    removed, added = [*OUTSIDE, *_INTERRUPTING], Flags(())
    added.set("--exit-interval", stretch.steps)
    added.set("--log-interval", 1)
    added.set("--no-one-logger")
    if stretch.load:
        removed += [*_OWN_WEIGHTS, *_WEIGHTS_ONLY]
        added.set("--load", stretch.load)
    if not stretch.resumes:
        for flag in _WEIGHTS_ONLY:
            added.set(flag)
    if stretch.save:
        added.set("--save", stretch.save)
        added.set("--save-interval", stretch.steps)
        for name in filter(arguments.get, _WAYS_TO_SAVE):
            added.set(f"--{name.replace('_', '-')}")
    if arguments["ckpt_format"] == "torch" and not stretch.resumes:
        # That format loads only at the layout that saved it, so the first weights have the other.
        if stretch.save and not stretch.validates:
            added.set("--ckpt-format", "torch_dist")
        added.set("--auto-detect-ckpt-format")
    if stretch.validates and arguments["eval_iters"] != 0:
        removed += _OWN_VALIDATION
        added.set("--eval-interval", stretch.steps)
        if not arguments["full_validation"]:
            added.set("--eval-iters", _EVAL_ITERS)
    if arguments["dataloader_type"] == "cyclic":  # its order follows dp and the micro batch
        added.set("--dataloader-type", "single")
    if stretch.vocab_tp and not vocabulary.kept_padding(arguments, stretch.vocab_tp):
        padding = vocabulary.padding_as(arguments, stretch.vocab_tp, arguments.count(TP, 1))
        if padding:
            added.set(vocabulary.FLAG, padding)
    return [*removed, *(flag for flag, _ in added)], added.words()


def _words_of(text: str) -> list[str]:
    return shlex.split("\n".join(line for line in text.split("\n") if not line.startswith("#")))
