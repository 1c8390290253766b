"""What another package needs to offer a learner of its own. docs/library.md has an example."""

from driftline.models.base.checks import check_learner
from driftline.models.base.protocol import Learner
from driftline.models.base.row_learner import Row, RowLearner
from driftline.models.base.settings import Settings, between, one_of
from driftline.models.base.steps import PREDICT, Outcome, Steps, Structure
from driftline.models.inputs.rows import category_key, feature_key

__all__ = [
    "PREDICT",
    "Learner",
    "Outcome",
    "Row",
    "RowLearner",
    "Settings",
    "Steps",
    "Structure",
    "between",
    "category_key",
    "check_learner",
    "feature_key",
    "one_of",
]
