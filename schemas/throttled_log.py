"""A logger for problems that repeat, so that one cause cannot flood the log."""

import logging
import time
from collections.abc import Callable, Hashable


class ThrottledLog:
    """Logs each kind of message at most once in `seconds`. The kind is `key`, or else the message's template."""

    def __init__(
        self, logger: logging.Logger, seconds: float = 60, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._logger = logger
        self._seconds = seconds
        self._clock = clock
        self._quiet_until: dict[Hashable, float] = {}

    def log(self, level: int, template: str, *args: object, key: Hashable = None) -> None:
        key = template if key is None else key
        now = self._clock()
        if now >= self._quiet_until.get(key, now):
            unexpired = {other: until for other, until in self._quiet_until.copy().items() if until > now}
            self._quiet_until = unexpired | {key: now + self._seconds}
            self._logger.log(level, template, *args)

    def warning(self, template: str, *args: object, key: Hashable = None) -> None:
        self.log(logging.WARNING, template, *args, key=key)

    def reset(self, key: Hashable) -> None:
        """The problem is over, so its next occurrence is logged at once."""
        self._quiet_until.pop(key, None)
