"""What the trainer stores with each checkpoint."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.state.progress import read_positions

# On the last outcome of a commit: how many outcomes to learn its partition has written in all.
LABELLED_HEADER = "driftline.labelled"

_SCHEMA = Schema("the trainer's progress")


@dataclass
class TrainerProgress:
    labelled: dict[int, int] = field(default_factory=dict)  # by partition, its latest LABELLED_HEADER
    # Once the copying of --repartition is spread, the positions at which partition 0 handed it over.
    handed_over: dict[str, list[int]] | None = None

    def state(self) -> Tree:
        labelled = np.array(list(self.labelled.items()), np.int64).reshape(-1, 2)
        return _SCHEMA.write({"labelled": labelled, "handed_over": self.handed_over})

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        stored = _SCHEMA.read(Stored(tree, "trainer"))
        handed_over = stored.get("handed_over")
        return cls(
            dict(stored["labelled"].array(np.int64, None, 2, least=0).tolist()),
            None if handed_over is None else read_positions(handed_over),
        )
