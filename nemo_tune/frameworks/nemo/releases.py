"""What the NeMo of each of NVIDIA's images lacks. The worker's release.py asks a live one."""

import re
from collections.abc import Mapping
from typing import Any

from nemo_tune.space.scenario import Release
from nemo_tune.spec import Spec

CATALOGUED = "25.11"  # its recipes are those of the catalogue
# Image: NeMo's version, Megatron Core's, and what it lacks beyond what later images lack.
_IMAGES = {
    "25.11": ("2.6", 15, "cp_comm_type=a2a+p2p"),
    "25.09": ("2.5", 14, "precision=nvfp4"),
    "25.07": ("2.4", 13, "mxfp8_params"),
    "25.04": ("2.3", 12, "pipeline_layout fp8_recipe=blockwise experimental_kernels"),
    "25.02": ("2.2", 11, "first_stage_layers last_stage_layers fsdp recompute_modules deepep "
                         "moe_dispatcher=flex fp8_recipe=current fp8_recipe=mxfp8 "
                         "te_cross_entropy"),
    "24.12": ("2.1", 10, "etp embedding_as_layer loss_as_layer cuda_graphs "
                         "precision_aware_optimizer"),
}  # fmt: skip
# NVIDIA's image by its registry's name, or a file that is named after it.
_TAG = re.compile(r"(?:^|[/#+_-])nemo[:+_-]?(2\d\.[01]\d)(?!\d)[^/]*$", re.I)


def tag_of(image: str | None) -> str | None:
    found = _TAG.search(image or "")
    return found[1] if found else None


def release_of_tag(tag: str | None) -> Release:
    """Any other tag is taken for the catalogue's, until a probe job tells."""
    tag = tag if tag in _IMAGES else CATALOGUED
    nemo, core, _ = _IMAGES[tag]
    lacks = [word for later, row in _IMAGES.items() if later >= tag for word in row[2].split()]
    return Release(f"NeMo {nemo}", (0, core), frozenset(lacks))


def release_of(spec: Spec, probed: Mapping[str, Any] | None) -> Release:
    """`probed` is the `release` of a probe job's description. Raises InputError for an image
    that cannot train."""
    tag = tag_of(spec.cluster.image)
    if problem := tag and _unfit(tag):
        raise spec.error(("cluster", "image"), problem)
    if probed:
        return Release(probed["name"], tuple(probed["core"]), frozenset(probed["lacks"]))
    return release_of_tag(tag) if tag else Release("NeMo 2", lacks=release_of_tag(None).lacks)


def _unfit(tag: str) -> str | None:
    fix = f"Set workload.framework to bridge, or use the image {CATALOGUED}."
    if tag == "26.02":
        return f"the NeMo 2 of 26.02 cannot train with that image's Megatron Core. {fix}"
    if tag > "26.02":
        return f"{tag} has Megatron-Bridge in place of NeMo 2. {fix}"
    if tag < min(_IMAGES):
        return f"{tag} is too old. Use an image from {min(_IMAGES)} to {CATALOGUED}."
    return None
