"""From the two inputs' messages to ids, times, rows and labels, wherever the user's records keep them."""

from driftline.schemas.mapping.settings import FieldMapping

__all__ = ["FieldMapping"]
