"""A task as stored trees: a snapshot of the whole, and a changelog record for each batch after it."""

from driftline.pipeline.core.stored.changelog import batch_record, changelog_record, redo, redo_all
from driftline.pipeline.core.stored.pages import from_snapshot, snapshot

__all__ = ["batch_record", "changelog_record", "from_snapshot", "redo", "redo_all", "snapshot"]
