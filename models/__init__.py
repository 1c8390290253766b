"""The learners. Each is imported on first use, because they need numpy and numba."""

from typing import TYPE_CHECKING

from driftline.models.base.registry import BUILT_IN as _BUILT_IN
from driftline.models.base.registry import LEARNERS as _LEARNERS

__all__ = ["ADL", "SGDMLP", "KalmanADL", "KalmanMLP"]

if TYPE_CHECKING:
    from driftline.models.adl.learner import ADL
    from driftline.models.kalman_adl.learner import KalmanADL
    from driftline.models.mlp.kalman import KalmanMLP
    from driftline.models.mlp.sgd import SGDMLP
else:

    def __getattr__(name):
        for learner, path in _BUILT_IN.items():
            if path.endswith(f":{name}"):
                return _LEARNERS[learner]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
