"""One reader for each file format. Each yields cells that are not yet interpreted."""
