"""The GPUs that a study can name."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from nemo_tune.errors import suggestion

_FIGURES = (
    "memory_gb",
    "bf16_tflops",
    "fp8_tflops",
    "fp4_tflops",
    "memory_gb_per_s",
    "link_gb_per_s",
    "network_gb_per_s",
    "link_domain",
    "mxfp8",
)
# Makers' data-sheet figures: dense, one direction, with the usual network card for each GPU.
_TABLE = {
    "a100": (80, 312, None, None, 2039, 300, 25, None, False),
    "a100-40gb": (40, 312, None, None, 1555, 300, 25, None, False),
    "l40s": (45, 362, 733, None, 864, 32, 12.5, None, False),
    "h100": (80, 989, 1979, None, 3350, 450, 50, None, False),
    "h100-pcie": (80, 756, 1513, None, 2000, 64, 25, None, False),
    "h800": (80, 989, 1979, None, 3350, 200, 50, None, False),
    "h20": (96, 148, 296, None, 4000, 450, 25, None, False),
    "h200": (140, 989, 1979, None, 4800, 450, 50, None, False),
    "gh200": (96, 989, 1979, None, 4000, 150, 25, None, False),
    "b200": (179, 2250, 4500, 9000, 7700, 900, 50, None, True),
    "gb200": (185, 2500, 5000, 10000, 8000, 900, 50, 72, True),
    "b300": (268, 2250, 4500, 13500, 7700, 900, 100, None, True),
    "gb300": (278, 2500, 5000, 15000, 8000, 900, 100, 72, True),
    # One core, for the embedded default. The figures only order the search.
    "cpu": (8, 0.02, None, None, 10, 1, 1, None, False),
}
_ALIASES = {"a100-80gb": "a100", "h100-80gb": "h100", "h100-80gb-hbm3": "h100"}
GPU_NAMES = tuple(_TABLE)


def table_name(text: str) -> str | None:
    """The table's name for a GPU as people or Slurm spell it: `NVIDIA A100-SXM4-40GB`."""
    words = re.split(r"[\s_-]+", text.strip().lower())
    name = "-".join(word for word in words if not re.fullmatch(r"nvidia|sxm\d?", word))
    name = _ALIASES.get(name, name)
    return name if name in _TABLE else None


class Gpu(BaseModel):
    """One GPU's figures. With the name of a known GPU, those left out are the table's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "custom"
    memory_gb: PositiveFloat  # every memory_gb in the project counts 2^30 bytes
    bf16_tflops: PositiveFloat
    fp8_tflops: PositiveFloat | None = None  # None: the GPU has no FP8
    fp4_tflops: PositiveFloat | None = None  # None: the GPU has no NVFP4
    memory_gb_per_s: PositiveFloat = 2000
    link_gb_per_s: PositiveFloat = 300  # to another GPU of the link domain
    network_gb_per_s: PositiveFloat = 25  # to a GPU outside it
    link_domain: PositiveInt | None = None  # GPUs on the fast link; None: those of one node
    mxfp8: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @model_validator(mode="before")
    @classmethod
    def _fill_from_table(cls, given: Any) -> Any:
        if isinstance(given, str):
            if not table_name(given):
                raise ValueError(
                    f"{given} is not a known GPU. {suggestion(given, _TABLE)} "
                    "For another, give its figures: {memory_gb: 48, bf16_tflops: 362}"
                )
            given = {"name": given}
        if isinstance(given, dict) and (name := table_name(str(given.get("name", "")))):
            return dict(zip(_FIGURES, _TABLE[name], strict=True)) | given | {"name": name}
        return given
