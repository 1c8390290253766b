"""One partition's pages in RocksDB: their blocks, and an index from each id to its home."""

import resource
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import rocksdict
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Ints, Keys
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.store.folder import DamagedFolderError, DiskError
from driftline.pipeline.core.join.store.sealed import SEALED, Sealed
from driftline.pipeline.core.join.store.table import BLOCK_ROWS, NEVER, PAGE_ROWS
from driftline.schemas.byte_strings import ByteStrings, joined

# A block is BLOCK_ROWS of these, and then their rows' bytes. A vacant one has no home.
_IN_BLOCK = np.dtype([("entry", SEALED), ("length", "<i4")])
_HEADER_BYTES = BLOCK_ROWS * _IN_BLOCK.itemsize
_BLOCKS_A_PAGE = PAGE_ROWS // BLOCK_ROWS
# The default column family has each page's tag by its number, and under this key a number above all that it ever had.
_NEXT_PAGE = b"next"
_SIGNS_OF_DAMAGE = ("Corruption", "No such file", "Invalid argument")
# A dropped page leaves its ids in the index. Each new page sweeps on while more than this share are of no use.
_USELESS_SHARE = 0.4
_SWEPT_AT_ONCE = 1_024


class Disk:
    """Raises DiskError."""

    def __init__(self, place: Callable[[], Path], is_private: bool) -> None:
        """`place` gives its path, in a folder that exists. If it `is_private`, no later task trusts its pages."""
        self._place, self._is_private, self.is_damaged = place, is_private, False
        self.tags: dict[int, int] = {}  # by page
        self._swept_to = np.random.default_rng().bytes(8)
        try:
            self._open()
        except DamagedFolderError:
            self.clear()

    def _open(self) -> None:
        self.path = self._place()
        with self._explaining():
            self.path.mkdir(0o700, exist_ok=True)
            self.path.chmod(0o700)
            families = {"blocks": _block_options(), "ids": _id_options()}
            self._pages = rocksdict.Rdict(str(self.path), _options(), families)
            self._blocks, self._ids = map(self._pages.get_column_family, families)
            stored: dict[Any, Any] = dict(self._pages.items())
            self._next_page = int.from_bytes(stored.pop(_NEXT_PAGE, b""))
            self.tags = {int.from_bytes(number): int.from_bytes(tag) for number, tag in stored.items()}

    def close(self) -> None:
        for name in ("_blocks", "_ids", "_pages"):
            with suppress(Exception):  # what was not flushed is read from Kafka again
                vars(self).pop(name).close()

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self.path, ignore_errors=True)
        self.is_damaged = False
        try:
            self._open()
        except DamagedFolderError as error:  # building it again would not help
            raise DiskError(f"Cannot empty {self.path}: {error.__cause__}") from error

    def follow(self, tags: Mapping[int, int], next_page: int) -> None:
        """Start afresh, unless all that it holds is from the past of the task with these pages."""
        is_other = any(tags.get(number, tag) != tag for number, tag in self.tags.items())
        if self.is_damaged or is_other or self._next_page > next_page:
            self.clear()

    @property
    def size(self) -> int:
        """With what it has yet to flush."""
        names = "rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables"
        with self._explaining():
            return sum(
                one.property_int_value(name) or 0 for one in (self._blocks, self._ids) for name in names
            )

    def add(self, number: int, tag: int, page: Sealed) -> None:
        """`page` is in order of position."""
        positions, rows = page.entries["home"] % PAGE_ROWS, ByteStrings.of(page.rows)
        headers = np.zeros(positions[-1] // BLOCK_ROWS * BLOCK_ROWS + BLOCK_ROWS, _IN_BLOCK)
        headers["entry"]["home"] = NONE
        headers["entry"][positions], headers["length"][positions] = page.entries, rows.lengths
        bounds = np.searchsorted(positions, np.arange(0, len(headers) + 1, BLOCK_ROWS))
        blocks = list(joined(ByteStrings.of_lines(headers.reshape(-1, BLOCK_ROWS)), rows.grouped(bounds)))
        by_id = np.argsort(page.entries["id"])
        self._next_page = NEVER if self._is_private else max(self._next_page, number + 1)
        with self._writing() as batch:
            batch.put(_NEXT_PAGE, self._next_page.to_bytes(8))
            batch.put(number.to_bytes(8), tag.to_bytes(8))
            self._put(batch, "blocks", _as_bytes(number * _BLOCKS_A_PAGE + np.arange(len(blocks))), blocks)
            self._put(batch, "ids", *(_as_bytes(page.entries[name][by_id]) for name in ("id", "home")))
        self.tags[number] = tag
        for _ in range(1 + 4 * len(positions) // _SWEPT_AT_ONCE):
            if self._sweep() < _USELESS_SHARE:
                break

    def remove(self, numbers: Iterable[int]) -> None:
        with self._writing() as batch:
            for number in numbers:
                first, end = _as_bytes(np.array([number, number + 1]) * _BLOCKS_A_PAGE)
                batch.delete_range(first, end, self._pages.get_column_family_handle("blocks"))
                batch.delete(number.to_bytes(8))
                del self.tags[number]

    def homes(self, ids: Keys) -> Ints:
        """Of those that it has. A home may be out of date."""
        with self._explaining():
            found: Any = self._ids.get(_as_bytes(ids))
        return np.frombuffer(b"".join(filter(None, found)), ">i8").astype(np.int64)

    def read(self, blocks: Ints, homes: Ints | None = None) -> Sealed:
        """The entries in these blocks, or only those with these homes."""
        with self._explaining():
            values: Any = self._blocks.get(_as_bytes(blocks))
        if None in values:
            raise self.damage("a block is missing")
        headers = np.frombuffer(b"".join([value[:_HEADER_BYTES] for value in values]), _IN_BLOCK)
        ends = _HEADER_BYTES + headers["length"].reshape(-1, BLOCK_ROWS).cumsum(axis=1).ravel()
        present = headers["entry"]["home"]
        which = np.flatnonzero(present != NONE if homes is None else np.isin(present, homes))
        spans = (
            one.tolist() for one in (which // BLOCK_ROWS, (ends - headers["length"])[which], ends[which])
        )
        rows = [values[block][start:end] for block, start, end in zip(*spans, strict=True)]
        return Sealed(headers["entry"][which], rows)

    def damage(self, cause: str) -> DamagedFolderError:
        self.is_damaged = True
        return DamagedFolderError(f"The folder {self.path} is damaged: {cause}.")

    def _sweep(self) -> float:
        """Delete the useless ids among the next few, and give their share."""
        with self._writing() as batch:
            seen: list[Any] = list(islice(self._ids.items(from_key=self._swept_to), _SWEPT_AT_ONCE))
            homes = np.frombuffer(b"".join([home for _, home in seen]), ">i8")
            useless = [
                key
                for (key, _), page in zip(seen, (homes // PAGE_ROWS).tolist(), strict=True)
                if page not in self.tags
            ]
            batch.set_default_column_family(self._pages.get_column_family_handle("ids"))
            deque(map(batch.delete, useless), 0)
        self._swept_to = seen[-1][0] if len(seen) == _SWEPT_AT_ONCE else b"\0"
        return len(useless) / max(len(seen), 1)

    def _put(self, batch: rocksdict.WriteBatch, family: str, keys: list[bytes], values: list[bytes]) -> None:
        batch.set_default_column_family(self._pages.get_column_family_handle(family))
        deque(map(batch.put, keys, values), 0)

    @contextmanager
    def _writing(self) -> Iterator[rocksdict.WriteBatch]:
        """Without a log, a crash loses the latest writes, each of them whole."""
        batch, options = rocksdict.WriteBatch(raw_mode=True), rocksdict.WriteOptions()
        options.disable_wal = True  # type: ignore[assignment, method-assign]  # its stub calls this a method
        with self._explaining():
            yield batch
            self._pages.write(batch, options)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(
                error, OSError
            ):  # the library has no class of its own
                raise
            if any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise self.damage(str(error)) from error
            raise DiskError(
                f"Cannot keep the waiting rows in {self.path}: {error}. Nothing is lost. Make room there, or use "
                "another folder: --state-dir, or for `score` XDG_CACHE_HOME, or for other commands TMPDIR."
            ) from error


def _as_bytes(numbers: NDArray[np.integer]) -> list[Any]:
    keys: list[Any] = numbers.astype(">u8").view("V8").tolist()
    return keys


@cache
def _open_files() -> int:
    """The process's limit, once raised: a month of rows takes thousands of files, and the usual limit is 1,024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard % (1 << 63), 1 << 20), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


@cache
def _block_cache() -> rocksdict.Cache:
    return rocksdict.Cache(16 << 20)


def _options(table: rocksdict.BlockBasedOptions | None = None) -> rocksdict.Options:
    options, table = rocksdict.Options(raw_mode=True), table or rocksdict.BlockBasedOptions()
    options.create_if_missing(True)
    options.create_missing_column_families(True)
    options.set_atomic_flush(True)
    options.set_max_open_files(_open_files() // 8)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    table.set_block_cache(_block_cache())
    options.set_block_based_table_factory(table)
    return options


def _block_options() -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_index_type(
        rocksdict.BlockBasedIndexType.two_level_index_search()
    )  # of which memory holds little
    options = _options(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(48 << 20)
    return options


def _id_options() -> rocksdict.Options:
    """Nearly every id that is looked for is new, and a filter in memory says so, at under a byte an id."""
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(6, False)
    options = _options(table)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_write_buffer_size(16 << 20)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_max_bytes_for_level_base(32 << 20)
    options.set_target_file_size_multiplier(2)  # few files, so that all can stay open with their filters
    return options
