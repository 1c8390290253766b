"""The one container for everything stored: versioned, checksummed, and free of pickle.

    "DRFT" | format version (u16) | xxh3-64 of the rest (u64) | JSON length (u32) | JSON | array bytes

All numbers are little-endian. In the JSON, `{"$array": [dtype, shape, offset]}` stands for an array.
"""

import json
import math
import struct
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from driftline.models.errors import BadInputError

Tree = dict[str, Any]

FORMAT_VERSION = 2  # laid out as 1, whose readers ignore schema numbers and so must refuse these trees
_MAGIC = b"DRFT"
_HEADER = struct.Struct("<4sHQ")
_LENGTH = struct.Struct("<I")


class ArchiveError(BadInputError):
    """Stored bytes, or the tree in them, cannot be used. The message completes a sentence that starts with
    their name, as in "The model file x.model is damaged: ...".
    """


class NewerArchiveError(ArchiveError):
    """The bytes are from a later release."""


def pack(tree: Tree) -> bytes:
    """Serialise nested dicts and lists of JSON values and numeric arrays, record arrays included."""
    blocks: list[Any] = []
    size = 0

    def describe(array: Any) -> Any:
        nonlocal size
        if isinstance(array, np.generic):
            return array.item()
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise TypeError(f"cannot store {type(array).__name__}")
        blocks.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        offset, size = size, size + array.nbytes
        return {"$array": [np.lib.format.dtype_to_descr(array.dtype), array.shape, offset]}

    text = json.dumps(tree, default=describe, separators=(",", ":")).encode()
    body, checksum = [_LENGTH.pack(len(text)), text, *blocks], xxh3_64()
    for part in body:
        checksum.update(part)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum.intdigest()), *body])


def unpack(data: bytes) -> Tree:
    if len(data) < _HEADER.size + _LENGTH.size or not data.startswith(_MAGIC):
        raise ArchiveError("is damaged, or was not written by Driftline: it lacks Driftline's header")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise NewerArchiveError(
            f"was written by a newer Driftline (format {version}; this one reads up to {FORMAT_VERSION})"
        )
    body = memoryview(data)[_HEADER.size :]
    if version < 1 or xxh3_64_intdigest(body) != checksum:
        raise ArchiveError("is damaged: its checksum does not match")
    text_end = _LENGTH.size + _LENGTH.unpack_from(body)[0]

    def revive(node: Tree) -> Any:
        if "$array" not in node:
            return node
        description, shape, offset = node["$array"]
        dtype = np.lib.format.descr_to_dtype(description)
        if offset < 0 or min(shape, default=0) < 0:
            raise ValueError("an array has a negative offset or length")
        return np.frombuffer(body, dtype, math.prod(shape), text_end + offset).reshape(shape).copy()

    try:
        tree: Tree = json.loads(bytes(body[_LENGTH.size : text_end]), object_hook=revive)
    except (LookupError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise ArchiveError(f"is damaged: {error}") from error
    if not isinstance(tree, dict):
        raise ArchiveError("is damaged: it does not hold a map")
    return tree
