"""A study of format 1 → format 2, as plain attributes. No other code knows format 1.

Release 0.1 stored it without `expert_defaults`, and its jobs had none of NVIDIA's switches.
"""

import copy
import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.frameworks import Framework, framework_of
from nemo_tune.knobs import places_in, values_at
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.knobs import known_knob
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.spec.gpus import table_name
from nemo_tune.spec.secrets import COMMAND_SECRET, is_secret
from nemo_tune.spec.study import SearchOptions
from nemo_tune.storage.study import placement_of, spec_as_run

Attributes = dict[str, Any]

# Its `nvidia` was all that NVIDIA's benchmarks set, numerics included.
SWITCH_WORDS = {"nvidia": "benchmark"}
_RENAMED = {"meaning": "fingerprint", "forgiven": "retryable", "circumstances": "retry_key"}
_OWN_ENDING = re.compile(r"All [\d,]+ valid|The only valid|The budget|No other candidate")
# Release 0.1 left variables with such names out of the fingerprint.
_UNRECORDED = re.compile(r"DEBUG|TOKEN|SECRET|PASSW|CREDENTIAL|KEY", re.IGNORECASE)
_QUOTES_OF_LOGS = {"reason", "line", "log_tail"}
_IN_OPTIONS = (
    *("pipeline_layout", "recompute_modules", "offload_layers"),
    *("cp_comm_type", "precision_aware_optimizer"),
)
# The default space of release 0.1, and of a CPU.
_LAYOUT_SPACE = (
    *("tp", "pp", "cp", "vp", "ep", "micro_batch_size"),
    *("sequence_parallel", "recompute", "precision"),
)


def upgraded(
    study: Attributes, trials: Sequence[Attributes], env: Mapping[str, str]
) -> tuple[Attributes, list[Attributes]]:
    """`env` is the study file's public `cluster.env`, of which release 0.1 stored only a part."""
    study = {_RENAMED.get(name, name): copy.deepcopy(value) for name, value in study.items()}
    trials = copy.deepcopy(list(trials))
    is_first_release = not study.pop("expert_defaults", False)
    study["format_version"] = 2
    for name in ("findings", "doubts"):
        study[name] = [{"kind": "sentence", "facts": {"text": s}} for s in study.get(name, ())]
    if not study.get("spec"):  # it was made, and never run
        return study, trials

    cluster = study["spec"]["cluster"]
    study["spec"]["search"] = SearchOptions().model_dump(mode="json") | study["spec"]["search"]
    study["placements"] = study.get("placements") or [{"since": 0, "where": placement_of(cluster)}]
    study["is_finished"] = _is_finished(study, trials)
    if gpu := study.get("fingerprint", {}).get("cluster.gpu"):  # the table has gained rows
        study["fingerprint"]["cluster.gpu"] = table_name(gpu) or gpu
    if is_first_release:
        _mend_env(study, env)
    with suppress(InputError):
        _hide_secrets(study, trials)
    jobs = [trial for trial in trials if "details" in trial]
    if jobs and not cluster["table"]:
        for job in jobs:
            if job["settings"].get("switches") == "nvidia":
                job["settings"]["switches"] = "benchmark"
        study |= _beginning(study["spec"], trials, is_first_release)
        with suppress(InputError):  # a workload that cannot be read here cannot be exported either
            framework = framework_of(spec_as_run(study["spec"]))
            if study.get("description") and framework.spec.workload.framework == "nemo":
                _add_nemo_defaults(study["description"])
            _add_knobs(study, jobs, framework, is_first_release)
            _add_variables(jobs, framework, is_first_release)
    return study, trials


def _is_finished(study: Attributes, trials: Sequence[Attributes]) -> bool:
    """Whether the release that stored it would have launched nothing more."""
    outcomes = {trial.get("outcome", "waiting") for trial in trials}
    last_trials = {str(trial.get("settings")): number for number, trial in enumerate(trials)}
    awaits_retry = set(study.get("retryable", ())) & set(last_trials.values())
    has_work = awaits_retry or outcomes & {"running", "waiting"}
    return bool(_OWN_ENDING.match(study.get("ending", "")) and "ok" in outcomes and not has_work)


def _mend_env(study: Attributes, env: Mapping[str, str]) -> None:
    """Today's rule for secrets looks at values too, and every other variable is fingerprinted."""
    cluster, fingerprint = study["spec"]["cluster"], study.get("fingerprint", {})
    unrecorded = {name: value for name, value in env.items() if _UNRECORDED.search(name)}
    known = unrecorded | cluster["env"]
    cluster["env"] = {name: value for name, value in known.items() if not is_secret(name, value)}
    study["fingerprint"] = {
        **{key: value for key, value in fingerprint.items() if not key.startswith("cluster.env.")},
        **{f"cluster.env.{name}": value for name, value in cluster["env"].items()},
    }


def _hide_secrets(study: Attributes, trials: Sequence[Attributes]) -> None:
    """It kept a command as it was typed. Today a variable stands for each secret in it."""
    spec = spec_as_run(study["spec"])
    secrets = [value for name, value in spec.cluster.env.items() if name.startswith(COMMAND_SECRET)]
    if not secrets:
        return
    public = spec.workload.model_dump(mode="json", include={"command", "words"})
    study["spec"]["workload"] |= public
    study["fingerprint"]["workload.command"] = public["command"]
    for knob, spellings in public["words"].items():
        study["fingerprint"] |= {f"workload.words.{knob}.{v}": w for v, w in spellings.items()}
    for fields in (part for trial in trials for part in (trial, trial.get("details", {}))):
        for name, secret in itertools.product(fields.keys() & _QUOTES_OF_LOGS, secrets):
            fields[name] = fields[name].replace(secret, "***")


def _beginning(
    spec: Attributes, trials: Sequence[Attributes], is_first_release: bool
) -> Attributes:
    """What its study file left unsaid, or said in a word that now means something else."""
    space, gpu = spec["space"], spec["cluster"]["gpu"] or {}
    sections = [space or {}, *spec["search"]["start_with"]]
    named = [str(section.get("switches")).lower() for section in sections]
    has_layout_space = space is None and (is_first_release or gpu.get("name") == "cpu")
    has_nvidias = "nvidia" in named[0] or (space is None and not has_layout_space)
    is_command = spec["workload"]["command"] and spec["workload"].get("framework") != "megatron"
    chosen = {knob for trial in trials for knob in trial.get("settings", ())}
    swept = {knob: "auto" for knob in _LAYOUT_SPACE if knob in chosen}
    # NVIDIA's starting point and its flips, which `recipe` no longer proposes.
    switches = [trial.get("settings", {}).get("switches") for trial in trials]
    starts = [number for number, word in enumerate(switches) if word == "benchmark"]
    return {
        "kept_settings": {"switches": "benchmark" if has_nvidias else "recipe"},
        "kept_space": swept if has_layout_space and not is_command else None,
        "kept_trials": [] if has_nvidias else starts,
        "switch_words": SWITCH_WORDS if any("nvidia" in word for word in named) else {},
    }


def _add_nemo_defaults(description: Attributes) -> None:
    """It kept a NeMo recipe's values of these knobs among its options."""
    places, knobs = places_in("nemo"), list(_IN_OPTIONS)
    if description["shape"].get("experts") and not description["parts"].get("deepep_callback"):
        knobs += ["moe_dispatcher", "deepep"]
    options = {places["moe_dispatcher"].path: "allgather"} | description["options"]
    description["defaults"] |= values_at({knob: places[knob] for knob in knobs}, options.get)


def _add_knobs(
    study: Attributes, jobs: Sequence[Attributes], framework: Framework, is_first_release: bool
) -> None:
    """Its jobs were given some values on the side, which now are knobs."""
    scenario, kept = framework.scenario(study.get("description")), study["kept_settings"]
    if not scenario.runs_worker:
        return
    had_current = any(job["details"]["resolved"].get("fp8_recipe") == "current" for job in jobs)
    is_recipes = scenario.has_recipe and kept["switches"] == "recipe"
    lost_ends = had_current and is_recipes and not is_first_release
    implied = {"bf16_end_layers": False} if lost_ends else {}
    kept |= implied
    for job in jobs:
        ran_with = job["details"]["resolved"]
        is_baseline = ran_with == study.get("baseline")
        job["settings"] = implied | _by_knob(job["settings"], scenario)
        sizes = {"nodes": ran_with.get("nodes", scenario.nodes)}
        today = candidate_of(Settings(sizes | job["settings"]), scenario).resolved
        job["details"]["resolved"] = dict(today) | _by_knob(ran_with, scenario)
        if is_baseline:
            study["baseline"] = job["details"]["resolved"]
    study["defaults"] = {**scenario.defaults, **study.get("defaults", {}), **scenario.own}


def _by_knob(values: Attributes, scenario: Scenario) -> Attributes:
    """With each dotted path that a knob now stands for under that knob's name."""
    named: Attributes = {}
    for name, value in values.items():
        knob = known_knob(name, scenario.paths) if "." in name else None
        try:
            named |= {knob.name: knob.parse(value)} if knob else {name: value}
        except ValueError:
            named[name] = value
    return named


def _add_variables(
    jobs: Sequence[Attributes], framework: Framework, is_first_release: bool
) -> None:
    spec = framework.spec
    for job in (job for job in jobs if job["outcome"] != "invalid"):
        resolved = job["details"]["resolved"]
        variables = framework.environment(resolved, spec.cluster.gpu)
        if spec.workload.framework == "bridge":  # whose benchmarks have their own
            variables = framework.variables(candidate_of(Settings(resolved), framework.scenario()))
        if is_first_release:  # it set only what the overlap of TP's and CP's traffic needs
            is_split = resolved.get("tp", 1) * resolved.get("cp", 1) > 1
            needed = {"CUDA_DEVICE_MAX_CONNECTIONS"} if is_split else set()
            variables = {name: variables[name] for name in needed & variables.keys()}
        job["details"]["variables"] = {n: spec.cluster.env.get(n, v) for n, v in variables.items()}
