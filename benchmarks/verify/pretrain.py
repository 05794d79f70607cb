"""The example study's Megatron-LM script, on text that a model learns slowly and never wholly.

Each token is drawn given the two before it, from fixed random tables.
"""

import functools
import runpy
from pathlib import Path

import torch

example = runpy.run_path(str(Path(__file__).parents[2] / "studies/cpu_megatron_pretrain.py"))


@functools.cache
def text(vocab: int, length: int, samples: int = 4096) -> torch.Tensor:
    chance = torch.Generator().manual_seed(0)
    last, before = 2 * torch.randn(2, vocab, vocab, generator=chance)
    tokens = torch.randint(vocab, (samples, length + 1), generator=chance)
    for place in range(2, length + 1):
        odds = (last[tokens[:, place - 1]] + before[tokens[:, place - 2]]).softmax(-1)
        tokens[:, place] = torch.multinomial(odds, 1, generator=chance)[:, 0]
    return tokens


if __name__ == "__main__":
    args = example["parse_and_validate_args"]()
    rows = text(args.vocab_size, args.seq_length)
    example["Counting"].__getitem__ = lambda _, index: rows[index % len(rows)]
    config = example["pretrain_cfg_container_from_args"](
        args, example["gpt_config_from_args"](args)
    )
    example["set_run_config"](config)
    kind = example["ModelType"].encoder_or_decoder
    example["pretrain"](config, example["datasets"], kind, example["forward_step"])
