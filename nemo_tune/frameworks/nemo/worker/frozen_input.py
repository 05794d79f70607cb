"""The mend for LoRA with full recompute. An exported recipe carries a copy of the class."""

from typing import Any

import lightning.pytorch


class TrackFrozenInput(lightning.pytorch.Callback):
    """Make the frozen embedding's output ask for a gradient.

    A recomputed layer gets a backward pass only if its input asks for a gradient. After a
    frozen embedding none does, so the adapters would silently stay as they are.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        for module in trainer.strategy.megatron_parallel.modules():
            if type(module).__name__ == "LanguageModelEmbedding":
                module.register_forward_hook(lambda _, inputs, output: output.requires_grad_())
