"""From the two inputs' messages to ids, times, rows and labels, wherever the user's records keep them."""

from driftline.models.records.selection import LABEL
from driftline.schemas.mapping.settings import FieldMapping

__all__ = ["LABEL", "FieldMapping"]
