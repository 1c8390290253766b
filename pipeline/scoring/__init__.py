"""`driftline score`: predictions over HTTP, from a model file or from the models that a stream publishes."""
