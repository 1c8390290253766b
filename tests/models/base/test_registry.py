import subprocess
import sys

import pytest

from driftline.models import ADL
from driftline.models.base.registry import create_learner, learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.storage.container import NewerArchiveError


def test_settings_are_parsed_from_text():
    learner = create_learner("adl", 7, {"max-nodes": "12", "drift_alpha": "1e-3", "vote": "paper"})
    assert repr(learner) == "ADL(seed=7, max_nodes=12, drift_alpha=0.001, vote='paper')"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("forest", {}, "no learner 'forest'. Choose one of: adl, kalman, kalman-adl, sgd"),
        ("sgd", {"node": "3"}, "no setting 'node'. It has: batch, .*nodes"),
        ("sgd", {"seed": "3"}, "no setting 'seed'"),
        ("sgd", {"nodes": "0"}, "nodes must be a whole number from 1 to 4096, not 0"),
        ("sgd", {"nodes": "2.5"}, "nodes must be a whole number"),
        ("sgd", {"rate": "nan"}, "rate must be a number from 0 to 10, not nan"),
        ("kalman", {"filter": "x"}, "filter must be one of stream, paper, not 'x'"),
    ],
)
def test_a_wrong_choice_is_named_with_the_right_ones(name, settings, message):
    with pytest.raises(BadInputError, match=message):
        create_learner(name, 0, settings)


@pytest.mark.parametrize("arguments", [{"chunks": 5}, {"chunk": "5"}, {"seed": 0.5}])
def test_the_constructor_checks_its_arguments_too(arguments):
    with pytest.raises(BadInputError, match=next(iter(arguments))):
        ADL(**arguments)


@pytest.mark.parametrize("change", [{"name": "future"}, {"settings": {"future": 1}}])
def test_a_snapshot_from_a_later_release_is_refused_as_newer(change):
    with pytest.raises(NewerArchiveError, match="future"):
        learner_from_snapshot(ADL().snapshot() | change)


def test_imports_stay_light():
    program = """if True:
        import sys
        from driftline.models import errors
        from driftline.models.base import registry
        assert "adl" in registry.LEARNERS and "numpy" not in sys.modules
        from driftline.models import *
        assert [ADL, KalmanMLP, KalmanADL, SGDMLP] == list(registry.LEARNERS.values())
        assert not {"confluent_kafka", "river", "sklearn"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
