"""The service's metrics, health probes and logs."""
