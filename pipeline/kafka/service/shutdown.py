"""Makes sure that SIGTERM and SIGINT end the process in time, whatever it is doing."""

import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

GRACE_SECONDS = 25  # under the 30 that Kubernetes allows by default
_SIGNALS = signal.SIGTERM, signal.SIGINT


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on a signal. If the process is still there after the grace period, end it. For the main thread.

    Python runs a signal's handler only when the main thread is not inside a call into C. So another thread hears
    of the signal, through the wake-up socket.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    previous_socket = signal.set_wakeup_fd(sender.fileno())
    received: list[int] = []
    previous_handlers = [
        signal.signal(number, lambda number, _: received.append(number)) for number in _SIGNALS
    ]
    threading.Thread(target=_watch, args=(receiver, stop), name="signals", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_socket)
        sender.close()
        if not received:  # otherwise the exit is under way, and a second signal should not interrupt it
            for number, handler in zip(_SIGNALS, previous_handlers, strict=True):
                signal.signal(number, handler)


def _watch(receiver: socket.socket, stop: Callable[[], None]) -> None:
    with receiver:
        if not any(byte[0] in _SIGNALS for byte in iter(lambda: receiver.recv(1), b"")):
            return
    stop()
    # This timer is written in C, so it fires even if the interpreter is stuck, or hangs as it shuts down.
    faulthandler.dump_traceback_later(GRACE_SECONDS + 2, exit=True, file=sys.__stderr__ or 2)
    time.sleep(GRACE_SECONDS)
    log.warning("Still busy %d s after the signal, so ending now. Nothing is lost.", GRACE_SECONDS)
    os._exit(0)
