"""How much one turn of the service's loop may put into its transaction."""

from dataclasses import dataclass

_LEAST_BYTES = 16 << 10
_FIRST_BYTES = 1 << 20
_MOST_BYTES = 16 << 20
_MOST_MESSAGES = 32_768
_LONGEST_COMMIT_SECONDS = 2.0
_USUAL_WORK_SECONDS = 0.4
_LEAST_WORK_BYTES = 2 << 20  # some pauses, such as compiling, do not shorten with the budget


@dataclass(frozen=True, slots=True)
class Budget:
    """Whoever is given one takes at least one message or state record, so that any budget makes progress."""

    bytes: int = _MOST_BYTES  # of the records to write: outputs, copies and state
    messages: int = _MOST_MESSAGES  # to take from the inputs


class AdaptiveBudget:
    """Sizes transactions to what the brokers take, as TCP sizes its window: it starts small, doubles while
    commits are quick, and falls when one is slow or times out, as under a quota."""

    def __init__(self, transaction_timeout: float) -> None:
        self._target_seconds = min(transaction_timeout / 4, _LONGEST_COMMIT_SECONDS)
        self.current = Budget(_FIRST_BYTES, _MOST_MESSAGES)
        self._most_bytes = _MOST_BYTES

    def worked(self, seconds: float) -> None:
        """No prediction is sent while a turn's work goes on, so slow turns get less of it."""
        factor = 1.05 if seconds <= _USUAL_WORK_SECONDS else _USUAL_WORK_SECONDS / seconds
        self._most_bytes = min(max(int(self._most_bytes * factor), _LEAST_WORK_BYTES), _MOST_BYTES)
        self._resize(self.current.bytes)

    def committed(self, size: int, seconds: float) -> None:
        # A batch's memory counts against the budget too, so a full one may write only a small part of it.
        if size < self.current.bytes / 32:
            return
        if seconds > self._target_seconds:
            self._resize(self.current.bytes // 2)
        elif seconds < self._target_seconds / 2:
            self._resize(self.current.bytes * 2)

    def failed(self, size: int, seconds: float) -> None:
        if seconds > self._target_seconds:  # a quick failure, such as a rebalance's, is not for its size
            self._resize(min(size, self.current.bytes) // 8)

    def _resize(self, size: int) -> None:
        self.current = Budget(min(max(size, _LEAST_BYTES), self._most_bytes), _MOST_MESSAGES)
