"""The settings that NVIDIA benchmarks each model with. They are facts, from two sources.

NEMO: scripts/performance/recommended_model_configs of NVIDIA/NeMo (Apache-2.0), at commit
8cfedd72 for H100, and 780b7908 and 1d16a9ba for B200 and GB200.
BRIDGE: the `perf_recipes` of Megatron-Bridge 0.8.0 (Apache-2.0).

A line gives the GPUs that share it, a precision where it is for only one, and the knobs that are
not 1 or off. The first line that applies stands.
"""

from typing import NamedTuple


class Benchmarked(NamedTuple):
    """A model is known by its sizes, so that any recipe or config of it is."""

    layers: int
    hidden: int
    experts: int
    vocab: int
    seq_length: int
    task: str
    nemo: tuple[str, ...]
    bridge: tuple[str, ...] = ()


_LLAMA3_8B = (32, 4096, 0, 128256)
_LLAMA3_70B = (80, 8192, 0, 128256)
_LLAMA31_405B = (126, 16384, 0, 128256)

BENCHMARKED = {
    "Llama 3 8B": Benchmarked(*_LLAMA3_8B, 8192, "pretrain", (
        "h100 bf16: cp=2",
        "h100 fp8: fsdp=true",
        "b200 gb200 bf16: mbs=2",
        "b200 fp8: mbs=2",
        "gb200 fp8: mbs=4",
    ), (
        "h100 bf16: cp=2",
        "h100 fp8: recompute=full recompute_layers=5",
        "b200 gb200: mbs=2",
        "b300 gb300: mbs=4",
    )),
    "Llama 3 70B": Benchmarked(*_LLAMA3_70B, 8192, "pretrain", (
        "h100 bf16: tp=4 pp=4 cp=2 vp=5",
        "h100 fp8: tp=4 pp=8 vp=5",
        "b200: tp=2 pp=4 cp=2 vp=5 cuda_graphs=true",
        "gb200 bf16: fsdp=true recompute=full recompute_layers=20",
        "gb200 fp8: fsdp=true",
    ), (
        "b200 fp8: fsdp=true offload_layers=5",
        "b300: fsdp=true",
        "gb200 bf16: fsdp=true offload_layers=20",
        "gb200 fp8: mbs=2 fsdp=true offload_layers=40",
        "gb300 bf16: mbs=2 fsdp=true offload_layers=30",
        "gb300 fp8: mbs=2 fsdp=true offload_layers=20",
    )),
    "Llama 3.1 405B": Benchmarked(*_LLAMA31_405B, 8192, "pretrain", (
        "h100: tp=8 pp=8 cp=2 vp=8",
        "b200 gb200: tp=4 pp=8 cp=2 vp=8",
    ), (
        "b200 gb200 bf16: tp=4 pp=16 vp=8",
        "b200 gb200 fp8: tp=4 pp=16 vp=4",
        "b300 gb300 bf16: tp=2 fsdp=true offload_layers=40",
        "b300 gb300 fp8: tp=4 pp=8 vp=4",
    )),
    "DeepSeek V3": Benchmarked(61, 7168, 256, 129280, 4096, "pretrain", (
        "h100: tp=2 pp=16 ep=64 recompute=selective recompute_modules=mla_up_proj",
        "b200 bf16: pp=16 ep=8 recompute=selective recompute_modules=core_attn,mla_up_proj",
        "gb200 bf16: tp=2 pp=4 ep=64 recompute=selective recompute_modules=core_attn",
    ), (
        "h100: tp=2 pp=8 vp=4 ep=64 recompute=selective recompute_modules=mla_up_proj,mlp",
        "b200 bf16: pp=8 ep=8 recompute=selective recompute_modules=mla_up_proj",
        "b200 b300: pp=8 vp=2 ep=8 recompute=selective recompute_modules=mla_up_proj",
        "gb200: pp=4 vp=4 ep=64 recompute=selective recompute_modules=mla_up_proj",
        "gb300 bf16: pp=4 vp=4 ep=64 recompute=selective recompute_modules=moe_act",
        "gb300 fp8: pp=2 vp=8 ep=32",
    )),
    "Qwen3 30B A3B": Benchmarked(48, 2048, 128, 151936, 4096, "pretrain", (
        "h100 bf16: pp=2 vp=24 ep=8",
    ), (
        "h100 fp8: ep=16",
        "b200 gb200: ep=8 mbs=4",
        "b300 gb300: ep=8 mbs=8",
    )),
    "Qwen3 235B A22B": Benchmarked(94, 4096, 128, 151936, 4096, "pretrain", (
        "h100 bf16: tp=2 pp=8 vp=4 ep=32",
    ), (
        "h100: tp=2 pp=8 vp=4 ep=32",
        "b200 bf16: pp=8 vp=4 ep=8",
        "b200 fp8: pp=8 vp=3 ep=8",
        "b300 bf16: pp=8 ep=8 mbs=2",
        "b300 fp8: pp=8 vp=3 ep=8 mbs=2",
        "gb200 bf16: pp=8 ep=8",
        "gb200 fp8: pp=8 vp=3 ep=32",
        "gb300 bf16: pp=4 ep=32 mbs=2",
        "gb300 fp8: pp=4 vp=12 ep=32 mbs=2",
    )),
    "GPT-OSS 120B": Benchmarked(36, 2880, 128, 201088, 4096, "pretrain", (), (
        "h100: pp=4 ep=8 recompute=selective",
        "b200: ep=8 mbs=4 recompute=selective",
        "b300: ep=8 mbs=4",
        "gb200: ep=64 mbs=4 recompute=selective",
        "gb300 bf16: ep=64 mbs=4",
        "gb300 fp8: ep=16 mbs=4",
    )),
    "GPT-3 175B": Benchmarked(96, 12288, 0, 50257, 2048, "pretrain", (
        "h100: tp=4 pp=8 vp=6",
        "b200: tp=4 pp=4 vp=12 mbs=2",
        "gb200: tp=4 pp=4 vp=12 mbs=2 cuda_graphs=true",
    )),
    "Llama 4 Scout": Benchmarked(48, 5120, 16, 202048, 8192, "pretrain", (
        "h100 bf16: tp=4 ep=16 etp=4",
        "b200 bf16: pp=2 vp=24 ep=8",
        "gb200 bf16: ep=16",
    )),
    "Llama 4 Maverick": Benchmarked(48, 5120, 128, 202048, 8192, "pretrain", (
        "h100 bf16: tp=4 ep=128 etp=4",
        "b200 gb200 bf16: pp=2 vp=12 ep=64",
    )),
    "Mixtral 8x7B": Benchmarked(32, 4096, 8, 32000, 4096, "pretrain", (
        "h100: pp=4 vp=8 ep=8",
        "b200 gb200: ep=8 mbs=2",
    )),
    "Mixtral 8x22B": Benchmarked(56, 6144, 8, 32000, 65536, "pretrain", (
        "h100: tp=4 pp=4 cp=8 vp=14 ep=8",
        "b200: tp=2 pp=4 cp=8 vp=14 ep=8",
    )),
    "Nemotron-3 8B": Benchmarked(32, 4096, 0, 256000, 4096, "pretrain", ("h100: tp=2 mbs=2",)),
    "Nemotron-3 22B": Benchmarked(40, 6144, 0, 256000, 4096, "pretrain", (
        "h100 bf16: tp=2 pp=4 vp=10",
        "h100 fp8: pp=4 vp=10",
    )),
    "Nemotron-4 15B": Benchmarked(32, 6144, 0, 256000, 4096, "pretrain", (
        "h100: tp=2 mbs=2",
        "b200 gb200: mbs=2",
    )),
    "Nemotron-4 340B": Benchmarked(96, 18432, 0, 256000, 4096, "pretrain", (
        "h100: tp=8 pp=8 vp=12",
        "gb200 bf16: tp=4 pp=8 vp=12",
        "b200 gb200: tp=8 pp=4 vp=12 cuda_graphs=true",
    )),
    "Nemotron-H 8B": Benchmarked(52, 4096, 0, 131072, 8192, "pretrain", (
        "h100 fp8:",
        "gb200 fp8: mbs=2",
    )),
    "Nemotron-H 47B": Benchmarked(98, 8192, 0, 131072, 8192, "pretrain", (
        "h100 fp8: tp=8",
        "gb200 fp8: tp=2",
    )),
    "Nemotron-H 56B": Benchmarked(118, 8192, 0, 131072, 8192, "pretrain", (
        "h100 fp8: tp=8",
        "gb200 fp8: tp=2",
    )),
    "Llama 3 8B, SFT": Benchmarked(*_LLAMA3_8B, 4096, "sft", ("h100 b200 gb200:",)),
    "Llama 3 8B, LoRA": Benchmarked(*_LLAMA3_8B, 4096, "lora", ("h100 b200 gb200:",)),
    "Llama 3 70B, SFT": Benchmarked(*_LLAMA3_70B, 4096, "sft", (
        "h100: tp=4 pp=4 vp=5",
        "b200 gb200: tp=2 pp=4 vp=5",
    ), (
        "gb200: pp=8 vp=10",
        "gb300: pp=2 vp=20",
    )),
    "Llama 3 70B, LoRA": Benchmarked(*_LLAMA3_70B, 4096, "lora", (
        "h100: tp=2 pp=4 vp=20",
        "b200 gb200: pp=4 vp=20",
    ), (
        "b200 gb200 gb300 fp8: pp=2 vp=20",
    )),
    "Llama 3.1 405B, LoRA": Benchmarked(*_LLAMA31_405B, 2048, "lora", (
        "b200: tp=4 pp=4 vp=4",
        "gb200: tp=4 pp=4 vp=16",
    )),
    "DeepSeek V3, SFT": Benchmarked(61, 7168, 256, 129280, 4096, "sft", (
        "h100 bf16: pp=31 vp=2 ep=8",
    )),
    "Llama 4 Maverick, SFT": Benchmarked(48, 5120, 128, 202048, 4096, "sft", (
        "h100 bf16: tp=8 ep=32 etp=8",
    )),
}  # fmt: skip
