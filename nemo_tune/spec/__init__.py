"""Read and validate the study file into frozen, typed objects."""

from nemo_tune.spec.gpus import Gpu
from nemo_tune.spec.reading import read
from nemo_tune.spec.study import Spec

__all__ = ["Gpu", "Spec", "read"]
