"""Deadlines of our own on calls to Kafka's client.

The client's timeouts cannot be relied on: `send_offsets_to_transaction` can ignore its own for ever (librdkafka
issues 5456 and 5511). A call into C cannot be interrupted, so it runs on a daemon thread while the caller waits.
When the deadline passes, that thread and its client are abandoned, and the next call makes a new client.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from confluent_kafka import KafkaError, KafkaException

Client = TypeVar("Client")
Result = TypeVar("Result")
WaitListener = Callable[[str, float], None]  # hears what is awaited, and the seconds so far

_CLOSE_SECONDS = 2
_SLICE_SECONDS = 0.25

_listener: ContextVar[WaitListener | None] = ContextVar("listener", default=None)


class DeadlineError(KafkaException):
    """A call was given up, and its outcome is unknown."""

    def __init__(self, what: str, seconds: float) -> None:
        super().__init__(KafkaError(KafkaError._TIMED_OUT, f"no answer in {seconds:.0f} s, trying to {what}"))


@contextmanager
def reporting_waits(listener: WaitListener) -> Iterator[None]:
    """Tell `listener` a few times a second while this thread waits for a call. It may raise to give that up."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def result_within(future: "Future[Result]", what: str, seconds: float) -> Result:
    """`what` completes "trying to ...". Raises DeadlineError."""
    waited = 0.0  # counted in slices, so that a pause of this whole process does not use the deadline up
    while not wait([future], _SLICE_SECONDS).done:
        waited += _SLICE_SECONDS
        if waited >= seconds:
            raise DeadlineError(what, waited)
        if listener := _listener.get():
            listener(what, waited)
    return future.result()


class Worker:
    """A thread that runs calls in order. Unlike an executor's, it does not keep the process from ending."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def submit(self, call: Callable[[], Result]) -> "Future[Result]":
        future: Future[Result] = Future()
        self._calls.put((future, call))
        return future

    def finish(self, last_call: Callable[[], Result]) -> "Future[Result]":
        """Like `submit`, and then the thread ends."""
        future = self.submit(last_call)
        self._calls.put(None)
        return future

    def close(self, last_call: Callable[[], object]) -> None:
        """Like `finish`, but wait a moment for the call to be done."""
        wait([self.finish(last_call)], _CLOSE_SECONDS)

    def _run(self) -> None:
        for future, call in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            del future, call  # what they hold may be large


class GuardedClient(Generic[Client]):
    """A client that is made, called and closed on a thread of its own. For one calling thread at a time."""

    def __init__(self, make: Callable[[], Client], close: Callable[[Client], object] | None = None) -> None:
        """Without `close`, the client's own `close` method is used."""
        self._make = make
        self._close: Callable[[Any], object] = close or (lambda client: client.close())
        self._worker: Worker | None = None
        self._made: list[Client] = []  # the worker's client, once it has one

    def call(self, what: str, seconds: float, function: Callable[[Client], Result]) -> Result:
        self._worker = self._worker or Worker("kafka-client")
        made = self._made

        def run() -> Result:
            if not made:
                made.append(self._make())
            return function(made[0])

        future = self._worker.submit(run)
        try:
            return result_within(future, what, seconds)
        except DeadlineError:
            self.discard()
            raise

    def discard(self) -> "Future[None] | None":
        """Close the client in the background, once any call has returned. The next call makes a new one."""
        worker, made, self._worker, self._made = self._worker, self._made, None, []

        def close() -> None:
            with suppress(KafkaException):  # as by a consumer that was fenced, and so cannot leave its group
                if made:
                    self._close(made.pop())

        return worker.finish(close) if worker else None

    def close(self) -> None:
        """Like `discard`, but give the client a moment to take its leave of the brokers."""
        if closing := self.discard():
            wait([closing], _CLOSE_SECONDS)
