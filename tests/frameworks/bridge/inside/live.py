"""What the tests ask of real Bridge. This runs in Bridge's Python, with the worker's archive."""

import contextlib
import functools
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path
from unittest import mock


def load():
    from nemo_tune_worker.frameworks.bridge.worker.main import load_bridge

    load_bridge(cpu=True)
    from nemo_tune_worker.frameworks.bridge.worker.recipes import benchmarks

    list(benchmarks())
    # To save a checkpoint Megatron spawns a process, which would import torch all over again.
    spawning = multiprocessing.get_context
    multiprocessing.get_context = functools.wraps(spawning)(lambda *_: spawning("fork"))


def catalogue():
    from nemo_tune_worker.frameworks.bridge.worker.catalogue import descriptions

    return dict(descriptions())


def hf_checkpoint(folder, config):
    """Random weights for this config.json."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**config, initializer_range=0.1)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def hf_loss(checkpoint, data):
    """Hugging Face's own loss on the answer of the first example, as Bridge tokenizes it."""
    import torch
    import transformers
    from megatron.bridge.data.builders import GPTSFTDatasetBuilder, GPTSFTDatasetConfig
    from megatron.bridge.training.config import TokenizerConfig
    from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer

    named = TokenizerConfig(tokenizer_type="HuggingFaceTokenizer", tokenizer_model=checkpoint)
    config = GPTSFTDatasetConfig(dataset_root=data, seq_length=32)
    example = GPTSFTDatasetBuilder(config, build_tokenizer(named)).build()[0][0]
    tokens = torch.tensor([example["input_ids"]])
    labels = tokens.clone()
    labels[0, : example["answer_start_idx"]] = -100
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    # In this process, loading leaves RoPE's frequencies unset.
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    return model(tokens, labels=labels).loss.item()


def _built(job):
    from nemo_tune_worker.frameworks.bridge.worker.job import BridgeJob
    from nemo_tune_worker.frameworks.bridge.worker.running import job_recipe

    return job_recipe(BridgeJob.of(job))[0]


def lines(cfg):
    from nemo_tune_worker.frameworks.bridge.worker.container import lines_of

    return dict(line.removeprefix("cfg.").split(" = ", 1) for line in lines_of(cfg))


def built(job):
    """Path: value, for all of the recipe that the job would run."""
    return lines(_built(job))


def tuned(job):
    """The same before it is made a timing run or a job of a chain, as an export should have it."""
    from nemo_tune_worker.frameworks.bridge.worker import training

    with mock.patch.object(training, "adapt"):
        return built(job)


def each(function, file):
    """For each list of arguments in the file. One process does them all."""
    return [globals()[function](*arguments) for arguments in json.loads(Path(file).read_text())]


def description(job):
    from nemo_tune_worker.frameworks.bridge.worker.job import BridgeJob
    from nemo_tune_worker.frameworks.bridge.worker.running import with_benchmarks

    return with_benchmarks(BridgeJob.of(job)).description


def description_if_any(job):
    """None where this release has no such recipe."""
    from nemo_tune_worker.frameworks.worker.messages import SetupError

    # Bridge waits 7 seconds in all before it gives up on a model that only the hub has.
    with contextlib.suppress(SetupError), mock.patch("time.sleep"):
        return description(job)


def beside_benchmark(job, name):
    """The job's recipe, and the benchmark as NVIDIA's launcher runs it. Bridge finalises both."""
    from megatron.bridge.training.config import runtime_config_update
    from nemo_tune_worker.frameworks.bridge.worker.recipes import base_recipe, benchmarks

    _pretend_transformer_engine()
    os.environ["WORLD_SIZE"] = str(job["nodes"] * job["gpus_per_node"])
    module = next(module.__name__ for module in benchmarks() if hasattr(module, name))
    theirs = base_recipe(job["workload"] | {"recipe": f"{module}.{name}"})[0]
    theirs.optimizer.use_precision_aware_optimizer |= "_bf16_" in name
    both = [_built(job), theirs]
    for cfg in both:
        runtime_config_update(cfg)
    return [lines(cfg) for cfg in both]


def exported(file):
    return lines(runpy.run_path(file)["recipe"]())


def base_and_exports(workload, files):
    from nemo_tune_worker.frameworks.bridge.worker.recipes import base_recipe

    return [lines(base_recipe(workload)[0]), *map(exported, files)]


def overridden(workload, words):
    """The base recipe after Bridge's own reading of these overrides."""
    from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides
    from nemo_tune_worker.frameworks.bridge.worker.recipes import base_recipe

    return lines(process_config_with_overrides(base_recipe(workload)[0], cli_overrides=words))


def run_script(file):
    runpy.run_path(file, run_name="__main__")


def with_fault(file, fault):
    """Run the job, with something in Bridge broken."""
    from megatron.core.optimizer import DistributedOptimizer
    from nemo_tune_worker.frameworks.bridge.worker.main import main

    if fault == "no update":
        DistributedOptimizer._copy_main_params_to_model_params = lambda self: None
    main([file])


def with_profiler_calls(file):
    """Run the job, and print where it starts and stops the profiler."""
    import torch
    from nemo_tune_worker.frameworks.bridge.worker.main import main

    calls = {f"cudaProfiler{edge}": functools.partial(print, edge) for edge in ("Start", "Stop")}
    torch.cuda.cudart = lambda: mock.Mock(**calls)
    main([file])


def with_hub(file, snapshot):
    """Run the job, with a folder in place of what the hub would give."""
    from nemo_tune_worker.frameworks.bridge.worker.main import main

    with mock.patch("huggingface_hub.snapshot_download", return_value=snapshot):
        main([file])


def _pretend_transformer_engine():
    """Its presence and its version are all that finalisation asks for."""
    from nemo_tune_worker.frameworks.bridge.worker import cpu_shim
    from nemo_tune_worker.frameworks.megatron.worker import cpu_shim as core_shim

    cpu_shim._PLAIN_LAYERS.clear()
    cpu_shim._PLAIN_LAYERS.update(transformer_impl="local", moe_router_fusion=False)
    del core_shim._UNFUSED["moe_grouped_gemm"], core_shim._UNFUSED["deallocate_pipeline_outputs"]
    for name, module in list(sys.modules.items()):
        for asked in ("is_te_min_version", "HAVE_TE"):
            if name.startswith("megatron.") and asked in vars(module):
                setattr(module, asked, lambda *_, **__: True)

    def adam(master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad): ...

    sys.modules["transformer_engine.pytorch.optimizers"] = mock.Mock(FusedAdam=adam)
    sys.modules["fused_weight_gradient_mlp_cuda"] = mock.Mock()


def finalised(file):
    """For each job in the file: Bridge's refusal, or the knobs' values once it has finalised."""
    from megatron.bridge.training.config import runtime_config_update
    from nemo_tune_worker.frameworks.bridge.worker.describe import describe
    from nemo_tune_worker.knobs import OPTIONAL

    _pretend_transformer_engine()
    answers = []
    for job in json.loads(Path(file).read_text()):
        ranks = {"WORLD_SIZE": str(job["nodes"] * job["gpus_per_node"])}
        with mock.patch.dict(os.environ, ranks), contextlib.redirect_stdout(None):
            cfg = _built(job)
            cfg.checkpoint.pretrained_checkpoint = cfg.peft and os.devnull
            cfg.model.fine_grained_activation_offloading = False  # refused with the shim's layers
            fuses_rope = cfg.model.apply_rope_fusion
            try:
                runtime_config_update(cfg)
            except Exception as error:
                answers.append(f"{type(error).__name__}: {error}")
                continue
        cfg.model.apply_rope_fusion = fuses_rope  # which the shim switches off
        cfg.comm_overlap = None  # so that the flags are read from where it has put them
        layout = cfg.model.pipeline_model_parallel_layout
        cfg.model.pipeline_model_parallel_layout = getattr(layout, "input_data", layout)
        answers.append(OPTIONAL | describe(cfg, {})["defaults"])
    return answers
