"""Regroups a batch of JSON messages by field in one compiled loop, which is several times faster than parsing each.

The loop follows only the structure. It copies each field's values, as they are written, into one JSON array, so
that orjson still checks and parses every name and value. A batch that is unusual in any way is left alone.

A path is a field of an object, or a position in an array, under its parent path. Path 0 is the message itself.
"""

from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from driftline.models.inputs.rows import starts_of
from driftline.models.numeric.arrays import Ints
from driftline.models.numeric.jit import inlined, kernel, outer_kernel
from driftline.schemas.byte_strings import Bytes
from driftline.schemas.records.columns import is_dense
from driftline.schemas.records.connect import INFINITY_START, may_need_schema
from driftline.schemas.records.table import Table

Spans = NDArray[np.int32]  # by path and message: where the value starts and stops, or zeros

_MAX_PATHS = 256
_MAX_BYTES = 1 << 30
_GAP = b"\0\0"  # after each message. Every loop stops at a zero, even one that steps over an escaped byte.
_QUOTE, _BACKSLASH, _COLON, _COMMA, _OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b'"\\:,{}[]'
_NULL = tuple(b"null")
_IS_SPACE = np.array([byte in b" \n\r\t" for byte in range(256)])
_IS_IN_WORD = np.array([bytes([byte]).isalnum() or byte in b"-.+" for byte in range(256)])
# The columns of a path. One that is a position in an array has that position as both its start and its stop.
_PARENT, _NAME_START, _NAME_STOP, _CLOSER, _NEXT, _LAST_MESSAGE, _ITEMS, _SCALARS, _NESTED = range(9)


def json_table(messages: list[bytes]) -> Table | None:
    sizes = np.fromiter(map(len, messages), np.int64, len(messages))
    if sizes.sum() > _MAX_BYTES:
        return None
    text = _GAP.join([*messages, b""])
    data, bounds = np.frombuffer(text, np.uint8), starts_of(sizes + len(_GAP))
    paths, spans = np.zeros((_MAX_PATHS, 9), np.int64), np.zeros((_MAX_PATHS, len(messages), 2), np.int32)
    paths = paths[: _find_values(data, bounds, paths, spans)]
    with_values = np.flatnonzero(paths[:, _SCALARS])
    if not len(paths) or not is_dense(len(with_values), len(messages), int(paths[:, _SCALARS].sum())):
        return None
    # A decimal of Debezium's shows in the names, and an infinite time in the values, which are half of the text.
    arrays, names = _as_arrays(data, spans, with_values).tobytes(), paths[:, _NAME_START:_CLOSER].tolist()
    has_scale = any(text[start:stop] == b'"scale"' for start, stop in names)
    if (has_scale or INFINITY_START in arrays) and may_need_schema(text):
        return None
    try:
        values = dict(zip(with_values.tolist(), orjson.loads(arrays), strict=True))
        return _table(messages, text, paths.tolist(), values)
    except orjson.JSONDecodeError:
        return None


def _table(messages: list[bytes], text: bytes, paths: list[Any], values: dict[int, Any]) -> Table | None:
    nodes: list[Any] = [{}]
    columns, complete, everywhere = list[list[Any]](), set[int](), set[str]()
    for number, path in enumerate(paths[1:], 1):
        if not path[_CLOSER]:
            nodes.append(len(columns))
            columns.append(values[number])
            if path[_SCALARS] == len(messages):
                complete.add(nodes[-1])
        elif number in values and values[number].count(None) < len(messages):
            return None  # nested in one message, and a value in another
        else:
            nodes.append({} if path[_CLOSER] == _CLOSE_OBJECT else [])
        parent = nodes[path[_PARENT]]
        if isinstance(parent, list):
            parent.append(nodes[-1])
        elif (name := orjson.loads(text[path[_NAME_START] : path[_NAME_STOP]])) in parent:
            return None  # one name in two spellings
        else:
            parent[name] = nodes[-1]
            if path[_PARENT] == 0 and path[_NESTED] == len(messages):
                everywhere.add(name)
    return Table(
        nodes[0], columns, complete, everywhere, len(messages), lambda at: orjson.loads(messages[at])
    )


@inlined
def _after_space(data: Bytes, at: int) -> int:
    while _IS_SPACE[data[np.uint64(at)]]:  # an unsigned index needs no test for counting from the end
        at += 1
    return at


@inlined
def _after_scalar(data: Bytes, at: int) -> int:
    """The end of the string, the number or the word at `at`. It is `at` itself if there is none."""
    stop = at
    if data[at] == _QUOTE:
        stop += 1
        while data[np.uint64(stop)] != _QUOTE and data[np.uint64(stop)] != 0:
            stop += 2 if data[np.uint64(stop)] == _BACKSLASH else 1
        return stop + 1 if data[stop] == _QUOTE else at
    while _IS_IN_WORD[data[np.uint64(stop)]]:
        stop += 1
    return stop


@inlined
def _is_path(data: Bytes, paths: Ints, path: int, parent: int, start: int, stop: int) -> bool:
    known = paths[path, _NAME_START]
    if paths[path, _PARENT] != parent or paths[path, _NAME_STOP] - known != stop - start:
        return False
    differences = 0
    for offset in range(stop - start):
        differences |= data[np.uint64(known + offset)] ^ data[np.uint64(start + offset)]
    return bool(differences == 0 and (stop > start or known == start))


@outer_kernel
def _find_values(data: Bytes, bounds: Ints, paths: Ints, spans: Spans) -> int:
    """Fills in `paths` and `spans`. Returns the number of paths, or 0 if the batch is not usual."""
    count, paths[0, _CLOSER], paths[0, _PARENT] = 1, _CLOSE_OBJECT, -1
    for message in range(len(bounds) - 1):
        at = _after_space(data, bounds[message])
        if data[at] != _OPEN_OBJECT:
            return 0
        at, parent, previous, has_just_opened = at + 1, 0, 0, True
        while parent >= 0:
            at = _after_space(data, at)
            if not (has_just_opened and data[at] == paths[parent, _CLOSER]):
                start = stop = paths[parent, _ITEMS]
                paths[parent, _ITEMS] += 1
                if paths[parent, _CLOSER] == _CLOSE_OBJECT:
                    start, stop = at, _after_scalar(data, at)
                    at = _after_space(data, stop)
                    if data[start] != _QUOTE or data[at] != _COLON:
                        return 0
                    at = _after_space(data, at + 1)

                path = paths[previous, _NEXT]  # messages mostly have their fields in one order
                if not _is_path(data, paths, path, parent, start, stop):
                    path = 1
                    while path < count and not _is_path(data, paths, path, parent, start, stop):
                        path += 1
                    if path == len(paths):
                        return 0
                    paths[path, _NAME_START], paths[path, _NAME_STOP] = start, stop
                    paths[path, _PARENT] = parent
                    paths[previous, _NEXT], count = path, max(count, path + 1)
                if paths[path, _LAST_MESSAGE] == message + 1:
                    return 0  # a name given twice
                paths[path, _LAST_MESSAGE], previous = message + 1, path

                if data[at] == _OPEN_OBJECT or data[at] == _OPEN_ARRAY:
                    closer = _CLOSE_OBJECT if data[at] == _OPEN_OBJECT else _CLOSE_ARRAY
                    if paths[path, _NESTED] and paths[path, _CLOSER] != closer:
                        return 0
                    paths[path, _CLOSER], paths[path, _ITEMS] = closer, 0
                    paths[path, _NESTED] += 1
                    at, parent, has_just_opened = at + 1, path, True
                    continue
                stop = _after_scalar(data, at)
                if stop == at:
                    return 0
                spans[path, message, 0], spans[path, message, 1] = at, stop
                paths[path, _SCALARS] += 1
                at = _after_space(data, stop)

            while parent >= 0 and data[at] == paths[parent, _CLOSER]:
                at, parent = _after_space(data, at + 1), paths[parent, _PARENT]
            if parent >= 0 and data[at] != _COMMA:
                return 0
            at, has_just_opened = at + (parent >= 0), False
        if at != bounds[message + 1] - 2:
            return 0
    return count


@kernel
def _as_arrays(data: Bytes, spans: Spans, wanted: Ints) -> Bytes:
    """The JSON text of an array that has, for each wanted path, an array of its value in each message."""
    text = np.empty(len(data) + len(wanted) * (5 * spans.shape[1] + 2) + 2, np.uint8)
    text[0], size = _OPEN_ARRAY, 1
    for path in wanted:
        text[size] = _OPEN_ARRAY
        size += 1
        for message in range(spans.shape[1]):
            start, stop = spans[path, message, 0], spans[path, message, 1]
            for at in range(start, stop):
                text[np.uint64(size)] = data[np.uint64(at)]
                size += 1
            if start == stop:
                for byte in _NULL:
                    text[size] = byte
                    size += 1
            text[size] = _COMMA
            size += 1
        text[size - 1], text[size] = _CLOSE_ARRAY, _COMMA
        size += 1
    size = max(size, 2)
    text[size - 1] = _CLOSE_ARRAY
    return text[:size]
