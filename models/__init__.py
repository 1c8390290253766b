"""The learners. Each is imported on first use, because they need numpy and numba."""

from pkgutil import resolve_name as _resolve_name
from typing import TYPE_CHECKING

from driftline.models.base.registry import BUILT_IN as _BUILT_IN
from driftline.models.base.registry import REGRESSORS as _REGRESSORS

__all__ = ["ADL", "SGDMLP", "KalmanADL", "KalmanADLRegressor", "KalmanMLP"]

if TYPE_CHECKING:
    from driftline.models.adl.learner import ADL
    from driftline.models.kalman_adl.learner import KalmanADL
    from driftline.models.mlp.kalman import KalmanMLP
    from driftline.models.mlp.sgd import SGDMLP
    from driftline.models.regressor.learner import KalmanADLRegressor
else:

    def __getattr__(name):
        for path in (*_BUILT_IN.values(), *_REGRESSORS.values()):
            if path.endswith(f":{name}"):
                return _resolve_name(path)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
