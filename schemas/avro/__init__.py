"""Avro: prepared schemas, and a fast reader and writer for Driftline's own messages."""
