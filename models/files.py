"""Model files: one learner for each partition, and the field mapping of the stream that trained them."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from driftline.models.base.learner import BaseLearner
from driftline.models.base.protocol import Learner
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, pack, unpack
from driftline.models.storage.migrations import MODEL_FILE
from driftline.models.storage.stored import Stored


class ModelFile(NamedTuple):
    learners: list[Learner]  # in partition order
    mapping: FeatureSelection | None
    stream: Stored | None = None  # how far the stream that trained them had come; the pipeline reads it


def save_models(
    path: str | os.PathLike[str],
    learners: Sequence[Learner],
    mapping: FeatureSelection | None = None,
    stream: Tree | None = None,
) -> None:
    """Write the learners, in partition order. A reader sees the old file or the new one, never a part.

    Without a `mapping`, the file gets the one that the learners were loaded with, if any.
    """
    if not learners:
        raise BadInputError("There is no learner to save.")
    path = Path(path)
    if mapping is None and isinstance(learners[0], BaseLearner):
        mapping = learners[0].tables.mapping
    models = [learner.snapshot() for learner in learners]
    data = pack(
        MODEL_FILE.write({"models": models, "mapping": mapping and mapping.state(), "stream": stream})
    )
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with draft.open("xb") as file:
            try:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInputError(
            f"Cannot write the model file {path}: {error.strerror}. Choose another path."
        ) from error


def load_models(path: str | os.PathLike[str]) -> list[Learner]:
    """The learners of a model file, in partition order. They read records through the file's mapping."""
    return read_model_file(path).learners


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    with naming_file(path):
        stored = MODEL_FILE.read(Stored(unpack(Path(path).read_bytes())))
        if "models" not in stored:
            raise ArchiveError("is not a model file: it lacks 'models'")
        learners = [learner_from_snapshot(model.value) for model in stored["models"].items(least=1)]
        mapping = FeatureSelection.from_state(stored["mapping"]) if stored.get("mapping") else None
        for learner in learners:
            if isinstance(learner, BaseLearner):
                learner.tables.mapping = mapping
        return ModelFile(learners, mapping, stored.get("stream"))


@contextmanager
def naming_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a failure to read a model file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise BadInputError(
            f"Cannot read the model file {path}: {error.strerror}. Check the path."
        ) from error
    except NewerArchiveError as error:
        raise BadInputError(f"The model file {path} {error}. Upgrade Driftline.") from error
    except ArchiveError as error:
        raise BadInputError(f"The model file {path} {error}. Use another copy, or save it again.") from error
