"""Tells the errors that waiting will mend from those that need a person, and logs the first kind sparingly."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException

from driftline.models.errors import DriftlineError

log = logging.getLogger(__name__)

KAFKA = "Kafka"

_GRANT = "Grant the rights that docs/your-topics.md lists."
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
    KafkaError.FENCED_INSTANCE_ID: "Another process has this --instance-id. Give each its own.",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Another program uses this group. Choose another --group-id.",
}
_REMINDER_SECONDS = 30


class ErrorPolicy:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._absent: dict[str, tuple[float, float]] = {}  # since when, and when last said

    def raise_if_fatal(self, exception: KafkaException, doing: str) -> None:
        """Raise if the error is here to stay. Otherwise note it."""
        error = exception.args[0]
        cause = self._redact(f"{doing} failed: {error.str().rstrip('.')}")
        remedy = _REMEDIES.get(error.code())
        if error.code() == KafkaError._FATAL:  # a consumer's, which hides its code in the text
            remedy = (
                _REMEDIES[KafkaError.FENCED_INSTANCE_ID] if "fenced" in cause else "Start the service again."
            )
        if remedy:
            raise DriftlineError(f"{cause}. {remedy}") from exception
        self.wait_for(KAFKA, cause)

    def wait_for(self, what: str, cause: str) -> None:
        now = time.monotonic()
        since, said = self._absent.get(what, (now, -_REMINDER_SECONDS))
        if now - said >= _REMINDER_SECONDS:
            log.warning("Waiting for %s, %.0f s so far; nothing is lost. %s", what, now - since, cause)
            self._absent[what] = since, now

    def is_back(self, what: str) -> None:
        if absence := self._absent.pop(what, None):
            log.info("Working with %s again, after %.0f s", what, time.monotonic() - absence[0])
