"""The config that Megatron-Bridge prints at start-up, under the names of Megatron-LM's arguments.

Early releases print all of it as YAML. Later ones list what differs from Megatron Core's defaults.
"""

import re

_RANK = re.compile(r"^(?:\s*\d+: |\[(?:rank|default)\d+\]:)", re.M)
_SECTION = re.compile(r"(\w+):(?: null)?$|\[(\w+)\](?::$| Non-default values)")
_FIELD = re.compile(r"  (\w+): (.+?)(?:  \(Mcore default: .*)?$")
_SECTIONS = ("dataset", "optimizer", "ddp", "train", "model")
_VOCAB = re.compile(r"padded vocab \(size: (\d+)\)")
_MICRO_BATCHES = re.compile(r"setting number of microbatches to constant (\d+)")
_ADAPTERS = re.compile(r"^peft:$|PEFT Statistics", re.M)
_WORDS = {"true": "True", "false": "False", "null": "None"}
_RENAMED = {
    "sequence_length": "seq_length",
    "gated_linear_unit": "swiglu",
    "num_moe_experts": "num_experts",
    "fp8_param": "fp8_param_gather",
    "num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
    "num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
}
_SPLITS = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size")


def arguments_in(text: str) -> dict[str, str]:
    """Empty if it prints no config. Raises ValueError, with the reason, if it says too little."""
    text = _RANK.sub("", text)
    found = _fields(text)
    if "num_layers" not in found:
        return {}
    if _ADAPTERS.search(text):
        raise ValueError("it trains adapters, and does not state their size")
    if not (micro_batches := _MICRO_BATCHES.search(text)):
        raise ValueError("it does not state its number of micro batches, which tells its GPUs")
    # Bridge prints no count of its GPUs. The batch sizes tell the data parallelism.
    gpus = _count(found, "global_batch_size") // _count(found, "micro_batch_size")
    gpus //= max(1, int(micro_batches[1]))
    for split in _SPLITS:
        gpus *= _count(found, split)
    if vocab := _VOCAB.search(text):
        found["vocab_size"] = vocab[1]
    is_tied = found.get("share_embeddings_and_output_weights") == "True"
    return found | {
        "world_size": str(gpus),
        "group_query_attention": str(found.get("num_query_groups", "None") != "None"),
        "untie_embeddings_and_output_weights": str(not is_tied),
    }


def _fields(text: str) -> dict[str, str]:
    """Where the config is printed twice, the later one is the one in effect."""
    section, found = None, {}
    for line in map(str.rstrip, text.splitlines()):
        if heading := _SECTION.match(line):
            section = heading[1] or heading[2]
        elif section in _SECTIONS and (field := _FIELD.match(line)):
            value = field[2].strip("'")
            found[_RENAMED.get(field[1], field[1])] = _WORDS.get(value, value)
    return found


def _count(found: dict[str, str], name: str) -> int:
    value = found.get(name, "")
    return max(1, int(value)) if value.isdecimal() else 1
