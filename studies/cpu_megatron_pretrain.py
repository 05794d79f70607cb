"""A small Megatron-LM pretraining script: Megatron's own parser, GPT model and training loop.

Its text is made up: each token is the one before plus a constant, which a model learns quickly.
"""

import torch
from megatron.core import parallel_state
from megatron.core.enums import ModelType
from megatron.training import get_args, pretrain
from megatron.training.argument_utils import gpt_config_from_args, pretrain_cfg_container_from_args
from megatron.training.arguments import parse_and_validate_args
from megatron.training.global_vars import set_run_config


class Counting(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return self.samples

    def __getitem__(self, index):
        args = get_args()
        return (7 * index + 3 * torch.arange(args.seq_length + 1)) % args.vocab_size


def datasets(samples, vp_stage=None):
    """For training, validation and test. Every rank reads its own copy."""
    return [Counting(count) if count else None for count in samples]


datasets.is_distributed = True


def forward_step(batches, model):
    text = next(batches)
    places = torch.arange(text.shape[1] - 1)
    mask = (places[:, None] < places)[None, None]
    # Under context parallelism, rank r has piece r and the r-th from the end.
    pieces = places.chunk(2 * parallel_state.get_context_parallel_world_size())
    rank = parallel_state.get_context_parallel_rank()
    own = torch.cat([pieces[rank], pieces[-1 - rank]])
    losses = model(text[:, own], own.expand(len(text), -1), mask, labels=text[:, own + 1])
    return losses, summed_loss


def summed_loss(losses):
    total, tokens = losses.float().sum(), torch.tensor(losses.numel(), dtype=torch.int)
    return total, tokens, {"lm loss": torch.stack([total.detach(), tokens])}


if __name__ == "__main__":
    args = parse_and_validate_args()
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    set_run_config(config)
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
