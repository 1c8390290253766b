"""A batch of messages while it is decoded: the records that are still usable, and why the others are not."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

from driftline.models.inputs.limits import BadRecordError
from driftline.schemas.mapping.locator import Locator
from driftline.schemas.messages import KafkaMessage, Rejection
from driftline.schemas.records.paths import ABSENT

_Item = TypeVar("_Item")


class RecordBatch:
    """`messages`, `records` and each of `columns` have one item for each message that is not yet rejected."""

    def __init__(self, messages: Sequence[KafkaMessage], records: Sequence[Any]) -> None:
        self.messages, self.records = messages, records
        self.columns: dict[str, Any] = {}
        self.rejections: list[Rejection] = []
        self._indexes: Sequence[int] = range(len(messages))

    def convert(self, name: str, values: Sequence[Any], convert: Callable[[Any, int], Any]) -> None:
        """Adds a column of `convert(value, position)`, and rejects each message for which that raises."""
        column, errors = [], {}
        for position, value in enumerate(values):
            try:
                if isinstance(value, BadRecordError):
                    raise value
                column.append(convert(value, position))
            except BadRecordError as error:
                errors[position] = error.with_traceback(None)
                column.append(None)
        self.columns[name] = column
        self.reject(errors)

    def require(self, value: Any, position: int, locator: Locator) -> Any:
        if value is ABSENT:
            raise locator.absence(self.records[position], self.messages[position])
        return value

    def reject(self, errors: Mapping[int, BadRecordError]) -> None:
        """`errors` are by position among the messages that are left."""
        if not errors:
            return
        self.rejections += [
            Rejection(self._indexes[at], one.reason, one.detail) for at, one in errors.items()
        ]
        self.rejections.sort(key=lambda rejection: rejection.index)
        is_kept = [at not in errors for at in range(len(self.records))]

        def kept(items: Sequence[_Item]) -> list[_Item]:
            return list(compress(items, is_kept))

        self.messages, self.records, self._indexes = (
            kept(self.messages),
            kept(self.records),
            kept(self._indexes),
        )
        self.columns = {name: kept(column) for name, column in self.columns.items()}
