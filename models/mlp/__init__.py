"""The `sgd` and `kalman` learners, which share one fixed network."""
