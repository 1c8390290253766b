"""What `kalman-adl` knows about each category of a text column, however many there are."""
