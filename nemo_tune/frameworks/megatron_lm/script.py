"""Megatron-LM by the user's own script, in whose copy our entry point stands for the program."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from nemo_tune.digest import digest
from nemo_tune.errors import StudyError
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.megatron.environment import CONNECTIONS
from nemo_tune.frameworks.megatron_lm.arguments import Arguments
from nemo_tune.frameworks.megatron_lm.base import (
    DESCRIBING,
    Megatron,
    entry_point,
    own_flags_in,
    with_settings,
)
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.script_export import tuned_script
from nemo_tune.frameworks.megatron_lm.timing import OUTSIDE, left_out
from nemo_tune.frameworks.megatron_lm.verification import verifying_edits
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.knobs import places_in
from nemo_tune.script import sbatch
from nemo_tune.script.copies import encoded
from nemo_tune.script.stamp import code_of
from nemo_tune.script.walk import Walk
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import variables_in

# A script may work these out from its job's size, so trials and the export state them all.
_KNOB_FLAGS = [f"--{place.path.replace('_', '-')}" for place in places_in("flag").values()]
_MODEL_FLAGS = (
    *("--num-layers", "--hidden-size", "--ffn-hidden-size", "--num-attention-heads"),
    *("--num-query-groups", "--num-experts", "--moe-router-topk", "--seq-length"),
)
_SIZE_FLAGS = ("--micro-batch-size", "--global-batch-size", "--train-iters", "--train-samples")
_OF_THE_HARDWARE = re.compile(r"gres|gpu.*|cpu.*|.*tasks.*|mem|constraint|container.*|export|hint")


class MegatronScript(Megatron):
    key = "script"

    @property
    def needs_probe(self) -> bool:
        return True

    @property
    def probe_size(self) -> tuple[int, int]:
        """A script may work its flags out from its job's size."""
        return self.spec.cluster.nodes, self.spec.cluster.gpus_per_node

    @property
    def program(self) -> str:
        return "bash"

    def own_flags(self, description: Description | None) -> Flags:
        if description:
            return Flags(description["flags"])
        self._require_entry()
        return Flags(self._walk.flags if _states_a_model(Flags(self._walk.flags)) else ())

    @property
    def own_variables(self) -> Mapping[str, str]:
        """Where no walk tells, the one that nearly every script sets."""
        is_known = self.spec.has_script and self._walk.program
        return self._walk.variables if is_known else {CONNECTIONS: "1"}

    @cached_property
    def _walk(self) -> Walk:
        """In a job of the study's size."""
        script, cluster = self.spec.script, self.spec.cluster
        return script.walk if cluster.nodes == script.nodes else script.walked(nodes=cluster.nodes)

    def _require_entry(self) -> None:
        script = self.spec.script
        files = script.lines_with(r"[\w.-]+\.py\b|(?<=-m )(?!torch)[\w.]+")
        if refusal := script.walk.refusal:
            place = next((place for place, name in files if name in refusal), script.path)
            raise ValueError(f"{place}: {refusal}")
        is_named = any(script.lines_with(script.program))
        if not (script.walk.program or is_named):
            name = self.spec.workload.program or "pretrain_*.py"
            others = "".join(f"\n  {place} has {file}" for place, file in list(files)[:5])
            raise ValueError(
                f"neither {Path(script.path).name} nor a file that it uses names {name}, so a "
                "trial could start the real run. Write the program's file where it is started, "
                f"and give any other name as workload.program.{others}"
            )

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        super().check_choices(choices, scenario)
        if scenario.shape and self.spec.has_script:
            for nodes in choices.get("nodes", [self.spec.cluster.nodes]):
                self._require_size(int(str(nodes)))

    def _require_size(self, nodes: int) -> None:
        """A size that is written into a launcher's line does not follow the job's."""
        script, gpus = self.spec.script, self.spec.cluster.gpus_per_node
        if (nodes, gpus) == (script.nodes, script.gpus_per_node or gpus):
            return
        walked = script.walked(nodes=nodes, gpus=gpus)
        tasks = [nodes, nodes * gpus]  # one for each node, or for each GPU
        sizes = {"nnodes|nodes|N|num.nodes": [nodes], "nproc.per.node": [gpus], "ntasks|np?": tasks}
        fixed = [
            rf"(?<!\S)--?({option})\b"
            for option, right in sizes.items()
            if script.walk_value(option, walked) not in (None, *right)
        ]
        if walked.variables.get("WORLD_SIZE") not in (None, *map(str, tasks)):
            fixed.append("WORLD_SIZE")
        for place, word in script.lines_with(fixed[0]) if fixed else ():
            raise self.spec.error(
                ("workload", "script"),
                f"{place}: {word} does not follow the job's size, and the study asks for {nodes} "
                f"nodes of {gpus} GPUs. Work it out from $SLURM_NNODES and $SLURM_GPUS_ON_NODE.",
            )

    def stand_in(self) -> str:
        if self.spec.workload.log:
            return "The script's flags are taken from workload.log, until a job has seen them."
        if not self.own_flags(None).groups:
            said = f" Here it ends with: {self._walk.last_words}" if self._walk.last_words else ""
            return f"Only a job can tell the script's flags. Run `nemo-tune check --job`.{said}"
        return (
            "The script's flags are those that it gives on this machine, and its Megatron-LM has "
            "not been asked which it has. `check --job` asks, as does the first job of `optimize`."
        )

    def code_digest(self) -> str:
        return self._code_digest

    @cached_property
    def _code_digest(self) -> str:
        """With the flags, for what it reads from other files and from the environment."""
        script = self.spec.script
        code = [code_of(".sh", encoded(text)) for text in script.texts.values()]
        program = script.walk.program or ""
        with suppress(OSError):
            code.append(code_of(program, Path(program).read_bytes()))
        options = sbatch.for_trials(sbatch.resized(script.options, 1))
        hardware = {k: v for k, v in options.items() if _OF_THE_HARDWARE.fullmatch(k)}
        given = dict(Flags(script.walk.flags))
        return digest([code, hardware, [given.get(flag) for flag in (*_KNOB_FLAGS, *_MODEL_FLAGS)]])

    # A job

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        return ["bash", f"{job.folder}/copies/0.sh"]

    def entry_files(
        self,
        job: JobSpec,
        candidate: Candidate | None,
        variables: Mapping[str, str],
    ) -> dict[str, bytes]:
        if job.stretch:
            walked = self.spec.script.walked(
                self.spec.script.texts | {self.spec.script.path: job.stretch.text}, job.nodes
            )
            remove, add = verifying_edits(job.stretch, Arguments.of(Flags(walked.flags)))
            return entry_point(is_script=True, remove=[*OUTSIDE, *remove], add=add)
        if not candidate:
            return entry_point(is_script=True, **DESCRIBING)
        own, flags = own_flags_in(candidate.scenario), self.trial_flags(job, candidate)
        remove = [*left_out(own), *_KNOB_FLAGS, *_changed(own, flags)]
        add = [
            word
            for flag, values in dict(flags).items()
            if any(fnmatchcase(flag, pattern) for pattern in remove)
            for word in (flag, *values)
        ]
        expected = {flag: values for flag, values in own if flag in _MODEL_FLAGS}
        return entry_point(
            is_script=True, remove=remove, add=add, expected=expected, variables=dict(variables)
        )

    # The winner

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        """The script has no one line, so these are only the words that differ."""
        own = self.own_flags(description)
        flags = dict(with_settings(own, job))
        changed = _changed(own, with_settings(own, job))
        words = [f"{name}={value}" for name, value in _new_variables(job, description).items()]
        words += [word for flag in changed if flag in flags for word in (flag, *flags[flag])]
        gone = [flag for flag in changed if flag not in flags]
        return shlex.join(words) + (f" # and without {' '.join(gone)}" if gone else "")

    def export_script(self, job: JobSpec, description: Description | None) -> str:
        own = self.own_flags(description)
        flags = with_settings(own, job)
        stated = {flag: dict(flags).get(flag) for flag in (*_changed(own, flags), *_KNOB_FLAGS)}
        given = self.spec.cluster.public_env
        size = (job.nodes, job.gpus_per_node)
        walked = dict(Flags(self._walk.flags))
        unseen = [f for f, values in stated.items() if dict(own).get(f) != values == walked.get(f)]
        try:
            if unseen and self._walk.program:  # the export would leave it as it is
                raise ValueError(f"it gives {unseen[0]} otherwise in a job than on this machine")
            return tuned_script(
                self.spec.script, stated, _new_variables(job, description), given, size
            )
        except ValueError as error:
            raise StudyError(
                f"{os.path.basename(self.spec.script.path)} cannot be given the winner's settings: "
                f"{error}. Make the changes by hand:\n{self.export_overrides(job, description)}"
            ) from None


def _states_a_model(flags: Flags) -> bool:
    """A walk may lack a value that only the cluster can work out."""
    sized = [values for flag, values in flags if flag in (*_MODEL_FLAGS, *_SIZE_FLAGS)]
    return all(values and values[0].strip("0").isdecimal() for values in sized)


def _changed(before: Flags, after: Flags) -> list[str]:
    old, new = dict(before), dict(after)
    return [flag for flag in old | new if old.get(flag) != new.get(flag)]


def _new_variables(job: JobSpec, description: Description | None) -> dict[str, str]:
    own = (description or {}).get("variables", {})
    return {k: v for k, v in variables_in(job.settings).items() if own.get(k) != v}
