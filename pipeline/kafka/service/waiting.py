"""Tells the log and the probes what the service is waiting for."""

import logging
from collections.abc import Callable

from driftline.pipeline.core.status import Observer

log = logging.getLogger(__name__)

_FIRST_LOG_SECONDS = 5
_REMINDER_SECONDS = 30


class WaitReporter:
    def __init__(self, observer: Observer, clock: Callable[[], float]) -> None:
        self._observer, self._clock = observer, clock
        self._what: str | None = None
        self._since = self._next_log = 0.0

    def report(self, what: str | None, *, is_logged: bool = False) -> None:
        """`what` completes "waiting for ...". With `is_logged`, the log has been told by other means."""
        now = self._clock()
        if what != self._what:
            self._what, self._since, self._next_log = what, now, now + _FIRST_LOG_SECONDS
            self._observer.waiting(what)
        elif what and not is_logged and now >= self._next_log:
            self._next_log = now + _REMINDER_SECONDS
            log.warning("Waiting for %s, %.0f s so far", what, now - self._since)
