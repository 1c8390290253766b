"""From a caller's records and tables to a network's scaled inputs."""
