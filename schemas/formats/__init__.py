"""The formats of messages: between their bytes and plain records of dicts, lists, numbers and text."""
