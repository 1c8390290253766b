"""Where pickles made with the first release look for `KalmanMLP`."""

from driftline.models.mlp.kalman import KalmanMLP

__all__ = ["KalmanMLP"]
