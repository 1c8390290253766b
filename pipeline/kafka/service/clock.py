"""The time, as the service's loop sees it. Tests pass a clock of their own."""

import time


class Clock:
    def now(self) -> float:
        """Seconds from any fixed moment."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
