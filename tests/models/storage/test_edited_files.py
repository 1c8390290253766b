"""A model file that was edited, and given a correct checksum, is either sound or refused with a message."""

import numpy as np
import pytest

from driftline.models.base.registry import learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.files import load_models
from driftline.models.storage.container import pack, unpack
from tests.models.storage.editing import edited
from tests.models.streams import FIXTURES, mixed

pytestmark = pytest.mark.checked

RELEASED = unpack((FIXTURES / "released-mixed.model").read_bytes())["models"]


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::driftline.models.errors.UnknownFeaturesWarning"
)
@pytest.mark.parametrize("count", [150, pytest.param(3_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("upgraded", [False, True], ids=["released", "present"])
@pytest.mark.parametrize("model", RELEASED, ids=lambda model: model["name"])
def test_an_edited_file_is_sound_or_refused(model, upgraded, count, tmp_path):
    model = learner_from_snapshot(model).snapshot() if upgraded else model
    records, labels = mixed(300)
    records[-20]["new"], labels[-20] = 1.0, 3
    path, refused = tmp_path / "edited.model", 0
    for edit, tree in edited({"models": [model]}, count):
        path.write_bytes(pack(tree))
        try:
            try:
                learners = load_models(path)
            except BadInputError as error:
                assert "edited.model" in str(error)
                refused += 1
                continue
            for learner in learners:
                before = learner.predict_proba(records[:20])
                after = learner.partial_fit(records, labels).predict_proba(records[:20])
                np.testing.assert_allclose([before.sum(axis=1), after.sum(axis=1)], 1.0, atol=1e-5)
                assert np.isfinite(learner.structure().layer_votes).all()
        except Exception as error:
            error.add_note(f"After the edit {edit}")
            raise
    assert 0.3 * count < refused < count
