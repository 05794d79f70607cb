"""What an image's tag tells before any job. worker/test_releases.py asks the releases."""

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.nemo.releases import tag_of
from nemo_tune.spec import read


def spec_on(image, recipe="llama3_8b", **sections):
    cluster = {"executor": "slurm", "gpu": "h100", "nodes": 2, "image": image}
    return read({"name": "test", "workload": {"recipe": recipe}, "cluster": cluster, **sections})


@pytest.mark.parametrize(
    ("image", "tag"),
    [
        ("nvcr.io#nvidia/nemo:25.11.01", "25.11"),
        ("nvcr.io/nvidia/nemo:24.12", "24.12"),
        ("/images/nvidia+nemo+25.07.sqsh", "25.07"),
        ("/images/NeMo-25.04.02.sqsh", "25.04"),
        ("nvcr.io#nvidia/nemo:dev", None),
        ("nvcr.io#nvidia/pytorch:25.04-py3", None),
        ("/nemo-25.04/ours.sqsh", None),
    ],
)
def test_the_tag_is_read_from_a_name_or_a_file(image, tag):
    assert tag_of(image) == tag


@pytest.mark.parametrize(
    ("tag", "fix"),
    [("26.02", "framework to bridge"), ("26.04.01", "framework to bridge"), ("24.09", "24.12")],
)
def test_an_image_that_cannot_train_is_named_with_what_to_use(tag, fix):
    spec = spec_on(f"nvcr.io#nvidia/nemo:{tag}")
    with pytest.raises(InputError, match=f"cluster.image.*{tag[:5]}.*{fix}"):
        build_space(spec)


def test_a_knob_that_the_image_lacks_is_refused_by_name():
    space = build_space(spec_on("nvcr.io#nvidia/nemo:24.12", space={"fsdp": True}))
    with pytest.raises(InputError, match=r"NeMo 2\.1 has no fsdp"):
        space.require_candidates()


def test_only_an_image_other_than_the_catalogues_is_probed():
    images = ("nvcr.io#nvidia/nemo:25.11.01", "nvcr.io#nvidia/nemo:25.07", "ours/trainer:7")
    assert [framework_of(spec_on(image)).needs_probe for image in images] == [False, True, True]
