"""Starts the trainer on the instance that has been given partition 0."""

import logging
from contextlib import closing

from driftline.models.storage.stored import Stored
from driftline.pipeline.core.history.relearn import relearn_shared
from driftline.pipeline.core.history.training import without
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.offsets import end_offsets, start_offsets
from driftline.pipeline.kafka.history.checkpoint_writer import CheckpointWriter
from driftline.pipeline.kafka.history.checkpoints import naming_damage, read_checkpoint, read_index
from driftline.pipeline.kafka.history.outcomes import learned_rows
from driftline.pipeline.kafka.history.progress import HistoryProgress
from driftline.pipeline.kafka.history.recorder import MAX_CATCH_UP_OFFSETS, ModelHistory
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.service.held import log_dropped_models
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.shared.progress import TrainerProgress
from driftline.pipeline.kafka.shared.trainer import Trainer
from driftline.pipeline.kafka.state.progress import Progress

log = logging.getLogger(__name__)


def start_trainer(
    history: ModelHistory,
    group: str,
    settings: ServiceSettings,
    partitions: int,
    host: tuple[Task, Progress],
    past: HistoryProgress,
) -> Trainer:
    """From the newest checkpoint. Without one, partition 0's own models become the shared ones. May take long."""
    cluster, topics, (task, host_progress) = history.cluster, history.topics, host
    places = [(topics.outcomes, number) for number in range(partitions)]
    starts = {number: offset for (_, number), offset in start_offsets(cluster, places).items()}
    with closing(Scanner(cluster, group)) as scanner:
        index = read_index(scanner, (topics.models, 0))
        if index.headers and index.headers[-1].is_shared:
            checkpoint = read_checkpoint(scanner, topics.models, index.headers[-1])
            models, offsets = checkpoint.models, starts | dict(checkpoint.header.offsets)
            with naming_damage((topics.models, 0)):
                progress = TrainerProgress.from_state(checkpoint.extra)
        else:
            # No partition writes outcomes for the trainer until it has seen a checkpoint.
            models, progress = ModelGroup.from_state(Stored(task.models.state())), TrainerProgress()
            offsets = {
                number: offset
                for (_, number), offset in end_offsets(cluster, places, committed=False).items()
            }
            if past.labelled:
                log.error("%s has lost the shared model. Going on from partition 0's copy.", topics.models)
        ends = end_offsets(cluster, places, committed=False)
        for number, start in starts.items():
            if not start <= offsets[number] <= ends[topics.outcomes, number]:
                log.error("%s, partition %d, lost outcomes before they were learned", topics.outcomes, number)
                offsets[number] = start

        before = list(models.models)
        configured = models.configure(settings.learner)
        log_dropped_models(before, models.models, "The trainer")
        if index.headers and index.headers[0].is_shared:  # earlier outcomes may be from before a reset
            starts |= {p: max(starts[p], offset) for p, offset in index.headers[0].offsets.items()}
        else:
            starts = offsets
        for name in configured.new_challengers if history.settings.keep else ():
            _catch_up(scanner, history, models, name, task, past, starts, offsets)
    for learner in models.learners.values():
        compile_kernels(learner)
    if len(models.models) > 1:
        history.promotions.fetch()

    if host_progress.spread_copying and progress.handed_over is None:
        sources = topics.features, topics.labels
        progress.handed_over = {
            name: position
            for name, position in host_progress.positions.items()
            if name.split("/")[0] in sources
        }
    log.info(
        "This instance trains the shared model, which has learned %d labels", models.live.learner.version
    )
    return Trainer(
        history,
        Fetcher(cluster, topics.outcomes, group, lambda error: None),
        CheckpointWriter(cluster, topics, 0, history.settings, index, past.id, past.is_superseded),
        host,
        models,
        offsets,
        progress,
        is_awaited=settings.stop_at_end,
    )


def _catch_up(
    scanner: Scanner,
    history: ModelHistory,
    models: ModelGroup,
    name: str,
    task: Task,
    past: HistoryProgress,
    starts: dict[int, int],
    ends: dict[int, int],
) -> None:
    """Let a new challenger learn the latest of the outcomes that the other models have learned."""
    most = MAX_CATCH_UP_OFFSETS // len(ends)
    log.info("The challenger %s catches up on the history", name)
    partitions = [
        learned_rows(scanner, (history.topics.outcomes, number), max(starts[number], end - most), end, past)
        for number, end in ends.items()
    ]
    rows = without((row for each in partitions for _, row in each), task.settings.ignore_labels)
    relearn_shared(models.learners[name], name, rows, None)
