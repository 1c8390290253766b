"""Dumps of a stream's topics, which are read by the stream's own decoders."""
