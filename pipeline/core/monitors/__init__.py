"""Watches a task's inputs, predictions and labels for trouble that accuracy would show late or never."""
