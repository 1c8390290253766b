"""The join of rows and labels by id, in event time."""
