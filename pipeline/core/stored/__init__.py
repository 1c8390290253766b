"""A task as stored trees: a snapshot of the whole, and a changelog record for each batch after it."""

from driftline.pipeline.core.stored.changelog import changelog_record, redo_all
from driftline.pipeline.core.stored.snapshots import Snapshot, add_pages, from_parts, from_snapshot, snapshot

__all__ = ["Snapshot", "add_pages", "changelog_record", "from_parts", "from_snapshot", "redo_all", "snapshot"]
