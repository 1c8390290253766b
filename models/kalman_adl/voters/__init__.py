"""The models whose predictions `kalman-adl` combines."""
