"""Learning again from stored outcomes: what each one keeps for that, and replaying them in order."""
