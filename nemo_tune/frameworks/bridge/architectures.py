"""What can be said of a config.json before a job has asked its Bridge."""

import json
from importlib import resources

from nemo_tune.spec import Spec
from nemo_tune.spec.hugging_face import architecture_of


def stand_in_notes(spec: Spec) -> list[str]:
    """architectures.json is written with the catalogue, and is as much a stand-in."""
    if not spec.workload.model.config:
        return []
    name = architecture_of(spec.workload.model.config)
    known = json.loads(resources.files(__package__).joinpath("architectures.json").read_bytes())
    notes = [f"The sizes in the config.json of {name} stand in until a job asks Bridge for them."]
    if name not in known:
        notes.append(
            f"The Bridge of NVIDIA's newest image cannot build a {name}. "
            "Unless yours can, the study is refused before its first trial."
        )
    return notes
