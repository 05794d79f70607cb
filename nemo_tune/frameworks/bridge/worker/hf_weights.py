"""For Bridge before 0.6, which loads only its own checkpoints. An export gets a copy."""

from typing import Any

from megatron.bridge import AutoBridge


def start_from_hf_weights(cfg: Any, folder: str) -> None:
    def load(model: Any) -> Any:
        AutoBridge.from_hf_pretrained(folder).load_hf_weights(model)
        return model

    cfg.checkpoint.pretrained_checkpoint = None
    cfg.model.register_pre_wrap_hook(load)
