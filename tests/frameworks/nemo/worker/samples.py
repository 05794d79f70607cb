"""Small, real inputs, each made on the spot in the folder that it is given."""

import json
import random
from pathlib import Path

# The shape of `hf_checkpoint`, as `workload.model` takes it.
TINY_MODEL = {"layers": 4, "hidden": 64, "ffn_hidden": 128, "heads": 8, "kv_heads": 4, "vocab": 256}

_NAMES = ("Ada", "Ben", "Cleo", "Dan", "Eva", "Finn", "Gus", "Hana")
_THINGS = ("boat", "kite", "lamp", "drum", "coat", "bike")
_COLOURS = ("red", "green", "blue", "white", "black")


def _facts(count):
    chance = random.Random(0)
    for _ in range(count):
        name, thing, colour = map(chance.choice, (_NAMES, _THINGS, _COLOURS))
        yield f"{name} has a {colour} {thing}.", f"What has {name}?", f"a {colour} {thing}"


def _sentences():
    return [
        f"Context: {fact} Question: {ask} Answer: {answer}" for fact, ask, answer in _facts(400)
    ]


def squad_file(folder, count=400):
    """JSON lines with SQuAD's fields. An example has under 32 tokens of `hf_tokenizer`."""
    file = Path(folder, "squad.jsonl")
    rows = (
        {"context": fact, "question": ask, "answers": {"text": [answer], "answer_start": [0]}}
        for fact, ask, answer in _facts(count)
    )
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return file


def hf_tokenizer(folder):
    """The folder of a byte-pair tokenizer with under 256 tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    pairs = Tokenizer(models.BPE(unk_token="<unk>"))
    pairs.pre_tokenizer, pairs.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=250, special_tokens=list(special.values()), show_progress=False
    )
    pairs.train_from_iterator(_sentences(), trainer)
    path = Path(folder, "tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=pairs, **special).save_pretrained(path)
    return path


def hf_checkpoint(folder):
    """The folder of a Hugging Face Llama of TINY_MODEL's shape, with its tokenizer."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=TINY_MODEL["layers"],
        hidden_size=TINY_MODEL["hidden"],
        intermediate_size=TINY_MODEL["ffn_hidden"],
        num_attention_heads=TINY_MODEL["heads"],
        num_key_value_heads=TINY_MODEL["kv_heads"],
        vocab_size=TINY_MODEL["vocab"],
        rope_theta=500_000,
        rms_norm_eps=1e-5,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    path = Path(folder, "tiny-llama")
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(path)
    AutoTokenizer.from_pretrained(hf_tokenizer(folder)).save_pretrained(path)
    named = path / "tokenizer_config.json"  # after a class that Transformers 4 has too
    named.write_text(named.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
    return path


def sentencepiece_file(folder):
    import sentencepiece

    prefix = Path(folder, "pieces")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_sentences()),
        model_prefix=str(prefix),
        model_type="bpe",
        vocab_size=128,
        minloglevel=2,
    )
    return prefix.with_suffix(".model")


def megatron_files(folder, tokenizer=None, name="corpus"):
    """The stem of a .bin and an .idx file, written by Megatron with a Hugging Face tokenizer."""
    import numpy
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
    from transformers import AutoTokenizer

    encoder = AutoTokenizer.from_pretrained(tokenizer or hf_tokenizer(folder))
    stem = Path(folder, name)
    builder = IndexedDatasetBuilder(f"{stem}.bin", dtype=numpy.uint16)
    for sentence in _sentences() * 3:
        builder.add_item(torch.tensor([*encoder.encode(sentence), encoder.eos_token_id]))
        builder.end_document()
    builder.finalize(f"{stem}.idx")
    return stem


def hf_loss(checkpoint, question, answer):
    """Hugging Face's own loss on the answer and the end token."""
    import torch
    from transformers import AutoTokenizer, LlamaForCausalLM

    encoder = AutoTokenizer.from_pretrained(checkpoint)
    asked, answered = encoder.encode(question), [*encoder.encode(answer), encoder.eos_token_id]
    labels = torch.tensor([[-100] * len(asked) + answered])
    model = LlamaForCausalLM.from_pretrained(checkpoint)
    return model(torch.tensor([asked + answered]), labels=labels).loss.item()


def packs_in(file):
    """The examples and the tokens in each packed sequence."""
    import numpy

    packs = numpy.load(file, allow_pickle=True)
    return [(len(pack["seq_start_id"]), len(pack["input_ids"])) for pack in packs]
