"""Sorts Kafka's errors into fatal ones, which get a remedy, and passing ones, which are logged and waited out."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException

from driftline.models.errors import DriftlineError
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

KAFKA = "Kafka"
REGISTRY = "the schema registry"

_GRANT = "Grant the rights that docs/deploy.md lists."
_ENLARGE = "Let Driftline's topics take messages of 1 MB (max.message.bytes)."
_REMEDIES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.MSG_SIZE_TOO_LARGE: _ENLARGE,
    KafkaError.RECORD_LIST_TOO_LARGE: _ENLARGE,
    KafkaError.INVALID_RECORD: "Is an output topic compacted, or validated by the broker?",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "Lower transaction.timeout.ms.",
    KafkaError.INVALID_SESSION_TIMEOUT: "Set a session.timeout.ms that the broker allows.",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Another program uses this group. Choose another --group-id.",
}
_REMINDER_SECONDS = 30


class ErrorPolicy:
    """For the service loop's thread."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._down_since: dict[str, float] = {}
        self._log = ThrottledLog(log, _REMINDER_SECONDS)

    @property
    def awaited(self) -> str | None:
        """What has been unavailable the longest, if anything is."""
        return next(iter(self._down_since), None)

    def raise_if_fatal(self, exception: KafkaException, doing: str) -> None:
        """Raise a DriftlineError if trying again cannot help. Otherwise log that the service waits for Kafka."""
        error = exception.args[0]
        cause = self._redact(f"{doing} failed: {error.str().rstrip('.')}")
        if remedy := _REMEDIES.get(error.code()):
            raise DriftlineError(f"{cause}. {remedy}") from exception
        self.wait_for(KAFKA, cause)

    def wait_for(self, what: str, cause: str) -> None:
        now = time.monotonic()
        seconds = now - self._down_since.setdefault(what, now)
        self._log.warning(
            "Waiting for %s, %.0f s so far; nothing is lost. %s", what, seconds, cause, key=what
        )

    def is_back(self, what: str) -> None:
        if (since := self._down_since.pop(what, None)) is not None:
            log.info("Working with %s again, after %.0f s", what, time.monotonic() - since)
            self._log.reset(what)
