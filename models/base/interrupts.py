"""Holding back Ctrl-C while a learner is between two consistent states."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds enums that slow a one-row call by a tenth
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Deliver a Ctrl-C when the block ends. A second one is delivered at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    pending = False

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal pending
        pending = not pending
        if not pending:
            handler(number, frame)

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(signal.SIGINT, None)
