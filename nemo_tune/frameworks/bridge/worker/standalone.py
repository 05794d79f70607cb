"""What both a job and an exported recipe call. An export gets a copy of these functions."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

from megatron.bridge import AutoBridge
from megatron.bridge.recipes import common
from megatron.bridge.training import setup
from transformers import AutoConfig


def models_from(config_of: Callable[[str], Any]) -> Any:
    """A context in which a recipe asks `config_of` for its model's config.json, before the hub."""
    fetch = AutoBridge.from_hf_pretrained

    def find(name: str, **options: Any) -> Any:
        if not (config := config_of(str(name))):
            return fetch(name, **options)
        return AutoBridge.from_hf_config(AutoConfig.for_model(**copy.deepcopy(config)))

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
