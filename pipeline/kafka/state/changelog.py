"""How one partition's state is laid out in the compacted state topic.

    manifest                 the generation, its numbers of pages and blobs, and the progress on the inputs
    GENERATION/BLOB/CHUNK    a piece of one blob

Every blob, and the manifest, is an `archive`. A generation's first blobs are the pages of a snapshot, and each
later one logs a batch. So a commit costs one blob and the manifest, whatever the state's size. When the log
outgrows its snapshot a new generation is written, the manifest turns to it, and the old keys are tombstoned.
"""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

from driftline.models.storage.container import Tree, pack
from driftline.schemas.messages import DEAD_LETTER_REASONS

Write = tuple[str, bytes | None]

MANIFEST = "manifest"
KEY_FORM = re.compile(r"[0-9a-f]+/\d+/\d+")
CHUNK_BYTES = 512 << 10  # well under a broker's default limit on a message

_LEAST_LOG_BYTES = 16 << 20
_LEAST_BLOB_COST = 32 << 10  # redoing a batch takes time however small it is


@dataclass
class Progress:
    """What the service, as against the task, must not forget."""

    # Per "topic/partition": the next offset to process, and the offset below which dead letters are written.
    positions: dict[str, list[int]] = field(default_factory=dict)
    dead_letters: dict[str, int] = field(default_factory=lambda: dict.fromkeys(DEAD_LETTER_REASONS, 0))
    skipped_offsets: int = 0
    topic_ids: dict[str, str] = field(default_factory=dict)  # a topic that is made again gets a new one
    group: str = ""


@dataclass
class StateLog:
    generation: str = ""
    pages: int = 0
    blob_sizes: list[int] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # all that the partition holds, the manifest aside

    @property
    def size(self) -> int:
        return sum(self.blob_sizes)

    @property
    def batches(self) -> int:
        return len(self.blob_sizes) - self.pages

    @property
    def is_outgrown(self) -> bool:
        snapshot = sum(self.blob_sizes[: self.pages])
        log = max(self.size - snapshot, self.batches * _LEAST_BLOB_COST)
        return log > max(snapshot, _LEAST_LOG_BYTES)

    def append(self, tree: Tree) -> list[Write]:
        blob, name = pack(tree), f"{self.generation}/{len(self.blob_sizes)}"
        self.blob_sizes.append(len(blob))
        writes: list[Write] = [
            (f"{name}/{chunk}", blob[start : start + CHUNK_BYTES])
            for chunk, start in enumerate(range(0, len(blob), CHUNK_BYTES))
        ]
        self.keys += [key for key, _ in writes]
        return writes

    def manifest(self, progress: Progress) -> Write:
        shape = {"generation": self.generation, "pages": self.pages, "blobs": len(self.blob_sizes)}
        return MANIFEST, pack(shape | {"progress": asdict(progress)})

    def rewrite(self, pages: Iterable[Tree], progress: Progress) -> Iterator[Write]:
        """A new generation. Whichever of its writes is the last to be committed, the state is whole."""
        replaced = self.keys
        self.generation, self.blob_sizes, self.keys = secrets.token_hex(6), [], []
        for page in pages:
            yield from self.append(page)
        self.pages = len(self.blob_sizes)
        yield self.manifest(progress)
        yield from ((key, None) for key in replaced)
