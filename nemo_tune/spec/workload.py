"""The `workload` section: what is trained."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nemo_tune.spec.hugging_face import UnsizedError, architecture_of, read_config, sizes_of
from nemo_tune.spec.section import Section
from nemo_tune.spec.values import (
    ClusterPath,
    Count,
    Index,
    LocalPath,
    Lower,
    NameOrPath,
    Text,
    Tokens,
    Typed,
    absolute,
    as_text,
    cluster_path,
    expand_variables,
    one_or_more,
)


class Model(Section):
    """Changes the recipe's shape, or states it where it cannot be known."""

    config: dict[str, Any] | None = Field(default=None, repr=False)
    """A Hugging Face config.json, its folder or a hub name. It gives the sizes left out."""
    layers: Count | None = None
    hidden: Count | None = None
    ffn_hidden: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = None
    vocab: Count | None = None
    gated_mlp: bool | None = None
    tied_embeddings: bool | None = None
    experts: Index | None = None
    top_k: Count | None = None
    head_size: Count | None = None
    expert_ffn_hidden: Count | None = None
    shared_expert_ffn_hidden: Index | None = None
    expert_layers: Count | None = None
    """How many layers have experts: the last ones."""
    q_lora_rank: Index | None = None
    kv_lora_rank: Count | None = None
    """Makes the attention multi-latent (MLA)."""
    rope_head_size: Count | None = None
    mtp_layers: Index | None = None
    window: Count | None = None
    """The tokens that sliding-window attention sees."""
    full_attention_every: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_config(cls, given: Any, info: ValidationInfo) -> Any:
        """The config is kept whole, so that no job needs the file or the hub."""
        if isinstance(given, str | os.PathLike):
            given = {"config": given}
        if not isinstance(given, dict):
            return given
        config = given.get("config")
        if isinstance(config, str | os.PathLike):
            name = expand_variables(str(config).strip())
            config = read_config(name, Path(absolute(name, info)))
        return given | {"config": config}

    def for_framework(self, framework: str, has_recipe: bool) -> "Model":
        """With the sizes that the job must set on its recipe. Bridge builds the config itself."""
        if self.config is None:
            return self
        stated = self.model_dump(exclude_none=True)
        try:
            sizes = sizes_of(self.config, self.layers)
        except UnsizedError:
            if framework == "bridge":
                return self
            raise
        if framework == "bridge":
            sizes["layers"] = sizes_of(self.config)["layers"]
            return Model(**{name: size for name, size in stated.items() if size != sizes.get(name)})
        beyond = {name: sizes.pop(name) for name in sizes.keys() - Model.model_fields.keys()}
        if any(beyond.values()) and has_recipe:
            raise ValueError(
                f"no NeMo recipe can be resized to a {architecture_of(self.config)}. "
                "Set framework to bridge, and remove the recipe."
            )
        return Model(**(sizes | stated))


def _equal_weights(files: Any) -> Any:
    return files if isinstance(files, dict) else dict.fromkeys(map(str, one_or_more(files)), 1)


def _words(command: Any) -> Any:
    """A command typed as one line is split as a shell would, and no shell ever sees it."""
    if isinstance(command, str):
        try:
            return shlex.split(command)
        except ValueError as error:
            raise ValueError(f"cannot be split into words: {error}. Check its quotes.") from None
    if not isinstance(command, list | tuple):
        return command
    # YAML reads an unquoted {tp} as a mapping.
    return [
        f"{{{next(iter(word))}}}" if isinstance(word, dict) and [*word.values()] == [None] else word
        for word in command
    ]


def _words_or_none(given: Any) -> Any:
    return () if given is None else _words(as_text(given))


_Value = Annotated[Text, BeforeValidator(lambda value: "null" if value is None else value)]
_Words = Annotated[
    tuple[Text, ...], BeforeValidator(_words_or_none, json_schema_input_type=list[Any] | str | None)
]


class Data(Section):
    """Real data. With neither `files` nor `source`, jobs train on mock data."""

    files: Annotated[
        dict[ClusterPath, PositiveFloat],
        BeforeValidator(_equal_weights, json_schema_input_type=dict[str, float] | list[str] | str),
    ] = Field(default={})
    """Pretraining: preprocessed Megatron files, each without .bin or .idx, and their weights."""
    split: Text = "990,8,2"
    """Pretraining: the shares of training, validation and test."""
    index_folder: ClusterPath | None = None
    """Pretraining: where the trials share their index files."""
    source: Text | None = None
    """Fine-tuning: squad, a JSONL file of input and output, or a SQuAD-shaped file."""
    packed: bool = False
    """Fine-tuning: pack the sequences."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {} if given.lower() == "mock" else {"source": given}
        return given

    @field_validator("source")
    @classmethod
    def _squad_or_path(cls, source: str, info: ValidationInfo) -> str:
        return "squad" if source.lower() == "squad" else cluster_path(source, info)


class Workload(Section):
    framework: Annotated[Text, Lower] = "nemo"
    """What trains the model."""
    recipe: Text | None = None
    """A recipe's name, or my.py:function. With Bridge, also a function's full dotted name."""
    arguments: dict[str, Typed] = Field(default={})
    """Keyword arguments for the recipe's function, such as performance_mode."""
    command: Annotated[
        tuple[Text, ...] | None,
        BeforeValidator(_words, json_schema_input_type=list[Any] | str),
        Field(min_length=1),
    ] = None
    """Instead of a recipe: any script, with each {knob} in braces, or a Megatron-LM command."""
    script: Annotated[
        tuple[Text, ...] | None,
        BeforeValidator(_words, json_schema_input_type=list[Any] | str),
        Field(min_length=1),
    ] = None
    """Instead of a recipe: your sbatch script that runs Megatron-LM, and its arguments."""
    program: Text | None = None
    """The script's training program, where it is not named pretrain_*.py."""
    log: LocalPath | None = None
    """A log of that script or command, so that `plan` needs no job."""
    words: dict[Text, dict[_Value, _Words]] = Field(default={})
    """With a command: knob, then value, then the words that stand for it. There may be none."""
    task: Annotated[Literal["pretrain", "lora", "sft"], Lower] = "pretrain"
    seq_length: Count | None = None
    global_batch_size: Count | None = None
    tokens: Tokens | None = None
    """The long run's length, such as 2T."""
    model: Model = Model()
    """Sizes, or a Hugging Face config.json, its folder or a hub name."""
    tokenizer: NameOrPath = "null"
    """null, a Hugging Face name or folder, or a SentencePiece .model file."""
    checkpoint: NameOrPath | None = None
    """A Hugging Face name or folder to import, as the weights that fine-tuning starts from."""
    data: Data = Data()
    overrides: dict[str, Typed] = Field(default={})
    """Dotted recipe path: value."""

    @property
    def recipe_file(self) -> str | None:
        """The file of a user's own recipe function."""
        return (self.recipe or "").rpartition(":")[0] or None

    @model_validator(mode="before")
    @classmethod
    def _scripts_run_megatron(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("script") and not given.get("framework"):
            return given | {"framework": "megatron"}
        return given

    @field_validator("model")
    @classmethod
    def _sized(cls, model: Model, info: ValidationInfo) -> Model:
        return model.for_framework(info.data.get("framework", ""), bool(info.data.get("recipe")))

    @field_validator("script")
    @classmethod
    def _file_first(cls, words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return (absolute(words[0], info), *words[1:])

    @field_validator("program")
    @classmethod
    def _python_file(cls, program: str) -> str:
        if not program.endswith(".py"):
            raise ValueError("is not a Python file. Give its name, such as train.py.")
        return program

    @field_validator("recipe")
    @classmethod
    def _name_or_function(cls, recipe: str, info: ValidationInfo) -> str:
        file, _, function = recipe.rpartition(":")
        if recipe.endswith(".py"):
            raise ValueError(f"names a file and no function. Write {recipe}:function.")
        if file:
            return f"{absolute(file, info)}:{function}"
        return recipe.strip() if "." in recipe else recipe.strip().lower()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.recipe and self.command:
            raise ValueError("has both a recipe and a command. Keep one.")
        if self.script and (self.recipe or self.command or self.framework != "megatron"):
            raise ValueError("script runs Megatron-LM. Remove recipe, command and framework.")
        if self.framework == "megatron" and not (self.command or self.script):
            raise ValueError("framework megatron tunes your own job. Give script or command.")
        if self.program and not self.script:
            raise ValueError("program is for a script. Give script, or remove it.")
        if self.log and self.framework != "megatron":
            raise ValueError("log is for Megatron-LM. Give it under search.learn_from instead.")
        if self.framework == "bridge" and self.command:
            raise ValueError(
                "framework bridge tunes a recipe or a model. For a command, leave framework out."
            )
        if self.words and (not self.command or self.framework == "megatron"):
            raise ValueError("words is for a command with {knobs} in braces. Remove it.")
        for_recipes = {"arguments", "tokenizer", "checkpoint", "data", "overrides"}
        unused = sorted(for_recipes & self.model_dump(exclude_defaults=True).keys())
        if (self.command or self.script) and unused:
            kind = "script" if self.script else "command"
            raise ValueError(f"{unused[0]} has no effect on a {kind}. Pass it in the {kind}.")
        if self.task == "pretrain" and (self.data.source or self.data.packed or self.checkpoint):
            raise ValueError(
                "data.source, data.packed and checkpoint are for fine-tuning. "
                "Set task to lora or sft, or give data.files."
            )
        if self.task != "pretrain" and self.data.files:
            raise ValueError("data.files is for pretraining. Give data.source instead.")
        if self.data.packed and not self.data.source:
            raise ValueError("data.packed needs data to pack. Give data.source.")
        if self.data.source and self.tokenizer == "null" and not self.checkpoint:
            raise ValueError("data.source is text. Give a tokenizer, or a checkpoint with one.")
        return self
