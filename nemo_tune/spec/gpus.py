"""The GPUs that a study can name."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from nemo_tune.errors import suggestion

_COLUMNS = (
    *("vendor", "memory_gb", "bf16_tflops", "fp8_tflops", "fp4_tflops", "memory_gb_per_s"),
    *("link_gb_per_s", "network_gb_per_s", "link_domain", "mxfp8"),
)
# Makers' data-sheet figures: dense, one direction, with the usual network card for each GPU.
_TABLE = {
    "a100": ("nvidia", 80, 312, None, None, 2039, 300, 25, None, False),
    "a100-40gb": ("nvidia", 40, 312, None, None, 1555, 300, 25, None, False),
    "a100-pcie": ("nvidia", 80, 312, None, None, 1935, 32, 25, None, False),
    "a100-pcie-40gb": ("nvidia", 40, 312, None, None, 1555, 32, 25, None, False),
    "l40s": ("nvidia", 45, 362, 733, None, 864, 32, 12.5, None, False),
    "h100": ("nvidia", 80, 989, 1979, None, 3350, 450, 50, None, False),
    "h100-pcie": ("nvidia", 80, 756, 1513, None, 2000, 64, 25, None, False),
    "h100-nvl": ("nvidia", 94, 835, 1670, None, 3900, 300, 25, None, False),  # linked in pairs
    "h800": ("nvidia", 80, 989, 1979, None, 3350, 200, 50, None, False),
    "h20": ("nvidia", 96, 148, 296, None, 4000, 450, 25, None, False),
    "h200": ("nvidia", 140, 989, 1979, None, 4800, 450, 50, None, False),
    "gh200": ("nvidia", 96, 989, 1979, None, 4000, 150, 25, None, False),
    "b200": ("nvidia", 179, 2250, 4500, 9000, 7700, 900, 50, None, True),
    "gb200": ("nvidia", 185, 2500, 5000, 10000, 8000, 900, 50, 72, True),
    "b300": ("nvidia", 268, 2250, 4500, 13500, 7700, 900, 100, None, True),
    "gb300": ("nvidia", 278, 2500, 5000, 15000, 8000, 900, 100, 72, True),
    "rubin": ("nvidia", 288, 4000, 17500, 35000, 22000, 1800, 200, 72, True),  # as announced
    # An MI250X card is two devices, and this is one, with one link to another card.
    "mi250x": ("amd", 64, 191.5, None, None, 1640, 50, 12.5, None, False),
    # The link of these is the sum over a GPU's seven peers.
    "mi300x": ("amd", 192, 1307, 2610, None, 5300, 448, 50, None, False),
    "mi325x": ("amd", 256, 1307, 2610, None, 6000, 448, 50, None, False),
    "mi355x": ("amd", 288, 2500, 5000, None, 8000, 535, 50, None, False),
    # One core, for the embedded default. The figures only order the search.
    "cpu": ("other", 8, 0.02, None, None, 10, 1, 1, None, False),
}
GPU_NAMES = tuple(_TABLE)
_SPELLING_ONLY = re.compile(r"nvidia|amd|instinct|oam|sxm\d?|hbm\de?")
_AMD_NAME = re.compile(r"(?<![a-z])(amd|instinct|radeon|gfx|mi\d)", re.I)


def table_name(text: str) -> str | None:
    """The table's name for a GPU as people or Slurm spell it: `NVIDIA A100-SXM4-40GB`."""
    words = re.sub(r"nvl|pcie", r" \g<0>", text.lower()).replace("_", " ").replace("-", " ").split()
    words = [word for word in words if not _SPELLING_ONLY.fullmatch(word)]
    for name, (_, memory_gb, *_) in _TABLE.items():
        own = set(name.split("-"))
        sizes = {f"{memory_gb}gb", f"{memory_gb + 1}gb"}  # makers round up: H200's is 141 GB
        if own <= set(words) <= own | sizes:
            return name
    return None


def vendor_of(name: str) -> str:
    """Of a GPU that the table may lack."""
    return "amd" if _AMD_NAME.search(name) else "nvidia"


class Gpu(BaseModel):
    """One GPU's figures. With the name of a known GPU, those left out are the table's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "custom"
    vendor: Literal["nvidia", "amd", "other"] = "nvidia"
    memory_gb: PositiveFloat  # every memory_gb in the project counts 2^30 bytes
    bf16_tflops: PositiveFloat
    fp8_tflops: PositiveFloat | None = None  # None: the GPU has no FP8
    fp4_tflops: PositiveFloat | None = None  # None: the GPU has no NVFP4
    memory_gb_per_s: PositiveFloat = 2000
    link_gb_per_s: PositiveFloat = 300  # to another GPU of the link domain
    network_gb_per_s: PositiveFloat = 25  # to a GPU outside it
    link_domain: PositiveInt | None = None  # GPUs on the fast link; None: those of one node
    mxfp8: bool = False  # NVIDIA's, from Blackwell on

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def usual_per_node(self) -> int:
        return 4 if self.name in ("gb200", "gb300", "rubin") else 8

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
        if not isinstance(given, dict):
            return given
        spelled = str(given.get("name", ""))
        if name := table_name(spelled):
            return dict(zip(_COLUMNS, _TABLE[name], strict=True)) | given | {"name": name}
        return {"vendor": vendor_of(spelled)} | given
