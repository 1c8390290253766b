"""The records that Driftline produces, kept within the size of a default topic."""
