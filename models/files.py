"""Model files: one learner for each partition, in the container of archive.py."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from driftline.models.base.learner import Learner
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.storage.container import ArchiveError, NewerArchiveError, pack, unpack


def save_models(path: str | os.PathLike[str], learners: Sequence[Learner]) -> None:
    """Write the learners, in partition order. A reader sees the old file or the new one, never a part."""
    if not learners:
        raise BadInputError("There is no learner to save.")
    path = Path(path)
    data = pack({"models": [learner.snapshot() for learner in learners]})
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
    """The learners of a model file, in partition order."""
    try:
        tree = unpack(Path(path).read_bytes())
    except OSError as error:
        raise BadInputError(
            f"Cannot read the model file {path}: {error.strerror}. Check the path."
        ) from error
    except NewerArchiveError as error:
        raise BadInputError(f"The model file {path} {error}. Upgrade Driftline.") from error
    except ArchiveError as error:
        raise BadInputError(f"The model file {path} {error}. Use another copy, or save it again.") from error
    try:
        return [learner_from_snapshot(snapshot) for snapshot in tree["models"]]
    except KeyError as error:
        raise BadInputError(f"{path} is not a model file: it lacks {error}. Check the path.") from error
