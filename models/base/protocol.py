"""What the pipeline needs of a learner. The base classes beside this module implement it."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

from driftline.models.base.settings import Settings
from driftline.models.base.steps import Outcome, Steps, Structure
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored


class Learner(Protocol):
    """An online learner whose results depend only on its seed, its settings and the steps it has taken."""

    name: ClassVar[str]  # as in `--learner`
    target: ClassVar[str]  # as in `--target`
    settings_type: ClassVar[type[Any]]  # a subclass of Settings
    saved_layout: ClassVar[str]  # names the meaning of its saved outputs, and is stored with them
    revises: ClassVar[bool]  # whether a step may replace a label that it learned before

    seed: int
    classes: list[str]  # in the order in which they were first learned; none for a number
    version: int  # counts each row learned, and each label revised

    def __init__(self, seed: int = 0, **settings: object) -> None: ...

    @property
    def settings(self) -> Settings: ...

    def run(self, steps: Steps) -> Outcome:
        """Take the steps in order. A predict step changes nothing in the learner."""

    def saved_size(self, classes: Ints, cells: Ints) -> Ints:
        """About how many floats are saved for each row, given the classes known and the row's cells."""

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        """Saved outputs that were stored in `layout`, checked, and in the layout of this release."""

    def structure(self) -> Structure:
        """The model's present size, and what its caps have left unlearned."""

    def feature_keys(self) -> Keys:
        """The `feature_key` of each feature that it has learned, in any order; none if it cannot tell."""

    def knows_none_of(self, rows: Rows) -> bool:
        """Whether it has learned features, and these rows have only others."""

    def with_settings(self, texts: Mapping[str, str]) -> Self:
        """A trained copy with these `--set` values. BadInputError if one cannot change after training."""

    def snapshot(self) -> Tree:
        """A copy of the whole state, with the learner's `name` and `target`, as JSON values and numeric arrays."""

    @classmethod
    def from_snapshot(cls, tree: Tree) -> Self:
        """A learner that continues bit for bit. ArchiveError if the tree is damaged or of a newer release."""

    def compile_kernels(self) -> None:
        """Do whatever makes a first call slow, without changing the learner."""
