"""Checks an instance's flags against those that its stream has stored, when it takes the stream over."""

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.inputs.selection import PATTERN_FLAGS, FeatureSelection
from driftline.models.storage.stored import Stored
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.history.progress import read_progress
from driftline.pipeline.kafka.service.held import held_mapping, log_changes
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.service.stored_layout import read_stored_layout
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.topics.names import Topics
from driftline.schemas.mapping import FieldMapping


def require_current(
    cluster: Cluster, topics: Topics, group: str, settings: ServiceSettings, mapping: FieldMapping
) -> None:
    """Some stored flags are read once, at the start. An instance that stood by must not put old values back."""
    if (progress := read_stored_layout(cluster, topics, group).progress) is None:
        return
    held = held_mapping(progress.label_mapping, settings.given_mapping)
    history = settings.history.with_stored(read_progress(progress.history, (topics.state, 0)).durations)
    if history != settings.history or any(getattr(mapping, name) != value for name, value in held.items()):
        raise DriftlineError(
            "Another instance has changed --history, --publish-model or a flag that reads the labels. "
            "Start this one again, and it will take the new values."
        )


def follow_selection(progress: Progress, selection: FeatureSelection, is_bare: bool) -> None:
    """Log a change in the choice of features. `is_bare`: this run was given no flag that reads the labels."""
    stored = FeatureSelection.from_state(Stored(progress.mapping, "mapping"))
    has_lost_limits = (stored.include or stored.exclude) and not (selection.include or selection.exclude)
    if has_lost_limits and is_bare and progress.label_mapping:
        raise BadInputError(
            "The stream last ran with --include or --exclude, which it does not keep, so it would now learn the fields "
            "that they left out. Give its mapping again, or --include '*' to learn every field."
        )
    log_changes(*({name: getattr(one, name) for name in PATTERN_FLAGS} for one in (stored, selection)))
