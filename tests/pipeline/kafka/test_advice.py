from driftline.models import SGDMLP
from driftline.models.files import save_models
from driftline.pipeline.core.choice import LearnerChoice
from tests.pipeline.kafka.rig import label, row


def test_a_stream_that_runs_but_is_fed_wrongly_says_so(rig, tmp_path, caplog):
    save_models(tmp_path / "warm", [SGDMLP().partial_fit([{"price": 1}], ["Fraud"])])
    rig.send("features", [row(1), b"junk", row(2)])
    rig.send("labels", [label(1) | {"label": "fraud"}])
    rig.serve(learner=LearnerChoice(model_file=tmp_path / "warm"))
    for sign in ("knows none of the features", "'Fraud' and 'fraud' differ only in case", "is malformed"):
        assert caplog.text.count(sign) == 1

    caplog.clear()
    rig.send("features", [row(3)])
    rig.serve()
    assert "knows none" not in caplog.text and "malformed" not in caplog.text
