"""The service's loop, and the partitions that it works on."""
