"""What every learner is: the base class, its settings, the steps that it takes, and the registry."""
