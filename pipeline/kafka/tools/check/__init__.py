"""`driftline check`: samples both inputs, and works out whether `serve` would learn from them."""
