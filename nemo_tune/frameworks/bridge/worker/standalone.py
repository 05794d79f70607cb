"""What both a job and an exported recipe call. An export gets a copy of these functions."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

from megatron.bridge import AutoBridge
from megatron.bridge.recipes import common
from megatron.bridge.training import setup
from transformers import CONFIG_MAPPING, PretrainedConfig


def models_from(config_of: Callable[[str], Any]) -> Any:
    """A context in which a recipe asks `config_of` for its model's config.json, before the hub."""
    fetch = AutoBridge.from_hf_pretrained

    def with_infinity(keys: dict[str, Any]) -> Any:
        return float(keys["__float__"]) if "__float__" in keys else keys

    def find(name: str, **options: Any) -> Any:
        if not (config := config_of(str(name))):
            return fetch(name, **options)
        keys = json.loads(json.dumps(config), object_hook=with_infinity)
        if keys["model_type"] in CONFIG_MAPPING:
            return AutoBridge.from_hf_config(CONFIG_MAPPING[keys["model_type"]](**keys))
        # A model that brings its own code has no class in Transformers. Bridge reads its keys.
        plain = PretrainedConfig()
        plain.update(keys)
        return AutoBridge.from_hf_config(plain)

    return mock.patch.object(AutoBridge, "from_hf_pretrained", find)


def plain_recipe(model: str, task: str) -> Any:
    """What all of Bridge's recipes start from, for a model that has none of its own."""
    starts = {"pretrain": "_pretrain_common", "sft": "_sft_common", "lora": "_peft_common"}
    cfg = getattr(common, starts[task])()
    cfg.model = AutoBridge.from_hf_pretrained(model).to_megatron_provider(load_weights=False)
    cfg.model.seq_length = cfg.dataset.seq_length
    cfg.tokenizer.tokenizer_model = model
    return cfg


def adapt_random_weights(cfg: Any) -> None:
    """Bridge adds adapters only after it has loaded a checkpoint. Add them without one."""
    cfg.checkpoint.pretrained_checkpoint = os.devnull  # it must exist, and is never read
    adapt = functools.partial(setup._apply_peft_transformation, cfg.peft)
    setup._create_peft_pre_wrap_hook = lambda *_: adapt
