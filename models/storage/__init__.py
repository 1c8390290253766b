"""The stored form of models and streams: the container, the checks on loading, and migrations."""
