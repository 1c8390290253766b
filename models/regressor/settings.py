"""The settings of `kalman-adl` for numbers."""

from dataclasses import dataclass
from typing import ClassVar

from driftline.models.base.settings import Settings, between
from driftline.models.inputs.rows import MAX_FEATURES


@dataclass(frozen=True, kw_only=True)
class RegressorSettings(Settings):
    skips_ids: ClassVar[bool] = True

    # Per feature, the categories that get a one-hot input. Every category gets an effect besides.
    max_categories: int = between(0, MAX_FEATURES, default=0, adjustable=True)
    category_megabytes: int = between(1, 2_000, default=32, adjustable=True)  # for the effects
    min_nodes: int = between(1, 512, default=12, adjustable=True)  # per layer
    max_nodes: int = between(1, 512, default=16)
    trees: bool = True
    drift_alpha: float = between(1e-300, 1, default=1e-6, adjustable=True)
    warning_alpha: float = between(1e-300, 1, default=1e-4, adjustable=True)
