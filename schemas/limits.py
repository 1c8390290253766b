"""The limit on a message's size, and the errors of reading one. A record's own limits are in models/inputs/."""

from driftline.models.errors import DriftlineError

MAX_MESSAGE_BYTES = 1 << 20


class RegistryUnavailableError(DriftlineError):
    """Nothing is wrong with the messages: wait, and make the same call again."""
