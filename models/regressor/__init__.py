"""`kalman-adl` for labels that are numbers."""
