"""The flags that commands share, by subject."""
