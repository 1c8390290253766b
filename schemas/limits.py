"""What a message may hold, and the errors of reading one."""

from driftline.models.errors import DriftlineError
from driftline.models.records.limits import MAX_DEPTH, MAX_TEXT, BadRecordError
from driftline.models.records.times import TIMES

__all__ = [
    "MAX_DEPTH",
    "MAX_MESSAGE_BYTES",
    "MAX_TEXT",
    "TIMES",
    "BadMessageError",
    "RegistryUnavailableError",
]

MAX_MESSAGE_BYTES = 1 << 20
BadMessageError = BadRecordError


class RegistryUnavailableError(DriftlineError):
    """Nothing is wrong with the messages: wait, and make the same call again."""
