"""The records of a transaction, and the order in which the producer is given them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

from driftline.schemas.byte_strings import ByteStrings

BY_KEY = -1

_BATCH_BYTES = 1_000_000  # the client's batch.size
_RECORDS_IN_FLIGHT = 5
_RECORD_OVERHEAD = 100  # for a key, a header's name and the lengths

Key = str | bytes | None
Headers = Sequence[tuple[str, str | bytes | None]]
Record = (
    tuple[Key, bytes | None]
    | tuple[Key, bytes | None, Headers | None]
    | tuple[Key, bytes | None, Headers | None, int | None]
)


@dataclass(frozen=True, slots=True)
class RecordColumns:
    """Records that become objects only as they are produced. Each has one header, unless that would be empty."""

    keys: Sequence[Key]
    values: ByteStrings
    header_name: str
    headers: ByteStrings

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Record]:
        headers = ([(self.header_name, data)] if data else None for data in self.headers)
        return zip(self.keys, self.values, headers, strict=True)

    def __getitem__(self, span: slice) -> "RecordColumns":
        return RecordColumns(self.keys[span], self.values[span], self.header_name, self.headers[span])


@dataclass(frozen=True)
class Send:
    """Records for one partition, or for whichever their keys choose.

    A record is a key and a value, then perhaps headers, and then perhaps a timestamp in milliseconds.
    """

    topic: str
    partition: int
    records: Sequence[Record] | RecordColumns

    @cached_property
    def bytes(self) -> int:
        """Of the values and the headers."""
        if isinstance(self.records, RecordColumns):
            return int(self.records.values.lengths.sum() + self.records.headers.lengths.sum())
        headers = [record[2] for record in self.records if len(record) > 2]
        in_headers = sum([len(value or b"") for some in headers if some for _, value in some])
        return sum(map(len, filter(None, map(itemgetter(1), self.records)))) + in_headers


def in_rounds(sends: Iterable[Send]) -> list[list[Send]]:
    """Splits the sends into rounds, each to be flushed before the next. A partition's records stay in order.

    While a partition has five records in flight, librdkafka holds its next batch back and keeps a core busy.
    So a round has about one batch for each partition, or five records if that is more.
    """
    rounds: dict[int, list[Send]] = defaultdict(list)
    latest: dict[tuple[str, int], tuple[int, int]] = {}  # a partition's last round, and its bytes in that
    for send in sends:
        place, start, count = (send.topic, send.partition), 0, len(send.records)
        each = min(send.bytes // max(count, 1) + _RECORD_OVERHEAD, _BATCH_BYTES // _RECORDS_IN_FLIGHT)
        if send.partition == BY_KEY:
            each = 0  # they spread over the batches of many partitions
        while start < count:
            number, used = latest.get(place, (0, 0))
            if used + each > _BATCH_BYTES:
                number, used = number + 1, 0
            taken = min(count - start, (_BATCH_BYTES - used) // max(each, 1))
            piece = send if taken == count else replace(send, records=send.records[start : start + taken])
            rounds[number].append(piece)
            latest[place], start = (number, used + each * taken), start + taken
    return list(rounds.values())
