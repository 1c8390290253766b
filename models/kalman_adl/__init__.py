"""The `kalman-adl` learner, which is the default."""

# Pickles made with the first release look for the class here.
from driftline.models.kalman_adl.learner import KalmanADL

__all__ = ["KalmanADL"]
