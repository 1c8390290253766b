"""The `kalman-adl` learner, which is the default."""
