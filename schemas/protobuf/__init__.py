"""Protobuf, read with the standard library for it and a schema that is known only at run time."""
