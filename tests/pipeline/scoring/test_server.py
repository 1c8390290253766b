"""A replica that serves a model file."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
from confluent_kafka import murmur2

from driftline.models import SGDMLP
from driftline.models.files import save_models
from driftline.pipeline.scoring.scorer import Models, Scorer, ScoreSettings, ServedModel
from driftline.pipeline.scoring.server import MAX_BYTES, MAX_RECORDS
from driftline.pipeline.scoring.sources import FileSource
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import PlainMessage
from tests.models.streams import mixed
from tests.pipeline.scoring.replicas import Client, replica
from tests.support import DRIFTLINE, driftline, eventually, free_port

ROWS, LABELS = mixed(600)
MESSAGES = [{"id": f"r{number}", "features": row} for number, row in enumerate(ROWS)]


def trained(rows=600):
    return SGDMLP().partial_fit(ROWS[:rows], LABELS[:rows])


@contextmanager
def serving(path, learners=None, stored_mapping=None, **options):
    save_models(path, learners or [trained()], stored_mapping)
    with replica(FileSource(path), **options) as client:
        eventually(client.is_ready)
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("score") / "model", reasons=2) as client:
        yield client


def as_matrix(predictions):
    return [[one["probabilities"][label] for label in "012"] for one in predictions]


def test_a_record_gives_a_prediction_and_a_list_gives_a_list(client):
    listed = client.predict(MESSAGES[:50])
    assert [one["id"] for one in listed] == [one["id"] for one in MESSAGES[:50]]
    np.testing.assert_array_equal(as_matrix(listed), trained().predict_proba(ROWS[:50]))
    assert client.predict(MESSAGES[7] | {"event_time": 5}) == listed[7] | {"event_time": 5}
    assert client.predict({"features": ROWS[7]})["probabilities"] == listed[7]["probabilities"]
    assert client.predict([]) == []


def test_the_answers_fit_the_published_description(client):
    description = json.loads(client.call("/openapi.json")[1])
    openapi_spec_validator.validate(description)
    schema, prediction = description["components"]["schemas"]["Prediction"], client.predict(MESSAGES[0])
    jsonschema.validate(prediction, schema | {"additionalProperties": False})
    assert len(prediction["reasons"]) == 2
    assert [client.call(path)[0] for path in description["paths"]] == [405, 200, 200, 200, 200]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "The record cannot be used"),
        (b"{nope", 400, "The record cannot be used"),
        (b"[{}", 400, "not JSON"),
        (b"\xff\xfe", 400, "The record cannot be used"),
        (b"7", 400, "The record cannot be used"),
        (b'{"id": "r", "a": 1}', 400, "no map or list in 'features'"),
        (b'[{"features": {}}, null]', 400, "Record 1 of the list"),
        (b"[" * 1_020 + b"]" * 1_020, 400, "The list cannot be used"),
        (b"[" + b"{}," * MAX_RECORDS + b"{}]", 413, "at most 1000"),
        (b" " * MAX_BYTES + b"{}", 413, "more than 1048576 bytes"),
    ],
    ids=range(10),
)
def test_a_bad_request_gets_a_4xx_with_the_cause(client, body, status, cause):
    before = client.metric(f'requests_total{{code="{status}"')
    code, text = client.call("/predict", body)
    assert code == status and cause in json.loads(text)["error"]
    assert client.metric(f'requests_total{{code="{status}"') == before + 1


def test_requests_that_arrive_together_each_get_their_own_answer(client):
    def ask(number):
        status, text = client.call("/predict", json.dumps(MESSAGES[number] if number % 5 else {}).encode())
        return json.loads(text)["id"] if status == 200 else status

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(300))) == [
            f"r{number}" if number % 5 else 400 for number in range(300)
        ]


def test_a_token_guards_predictions_but_not_the_probes(tmp_path):
    with serving(tmp_path / "model", token="s3cret") as client:
        for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é"):
            assert client.call("/predict", b"{}", {"Authorization": given})[0] == 401
        assert client.predict(MESSAGES[0], Authorization="bearer s3cret")["model_version"] == 600


def test_the_threshold_decides_and_only_flagged_rows_have_reasons(tmp_path):
    with serving(tmp_path / "model", positive_label="2", threshold=0.1, reasons=1) as client:
        predictions = client.predict(MESSAGES[:200])
    flagged = [one["probabilities"]["2"] >= 0.1 for one in predictions]
    assert any(0.1 < one["probabilities"]["2"] < 0.3 for one in predictions) and not all(flagged)
    assert [one["prediction"] == "2" for one in predictions] == flagged
    assert [bool(one.get("reasons")) for one in predictions] == flagged


def test_raw_records_are_read_through_the_files_mapping(tmp_path):
    stored = FieldMapping(id_field="order.ref", exclude=("card",), numeric=("a",)).selection
    with serving(tmp_path / "model", None, stored, mapping=FieldMapping(pass_through=("card",))) as client:
        prediction = client.predict(ROWS[0] | {"a": str(ROWS[0]["a"]), "order": {"ref": 7}, "card": "c1"})
    assert (prediction["id"], prediction["context"]) == ("7", {"card": "c1"})
    np.testing.assert_array_equal(as_matrix([prediction]), trained().predict_proba(ROWS[:1]))


def test_the_flags_map_records_for_a_model_without_a_mapping_and_the_key_may_be_absent(tmp_path):
    mapping = FieldMapping(id_field="@key", time_field="at", time_format="%d/%m/%Y", exclude=("rare",))
    with serving(tmp_path / "model", mapping=mapping) as client:
        record = ROWS[0] | {"rare": 3.0, "at": "02/01/1970"}
        keyed, unkeyed = client.predict(record, "?key=k1"), client.predict(record)
    assert (keyed["id"], unkeyed["id"], keyed["event_time"]) == ("k1", "", 86_400_000)
    np.testing.assert_array_equal(as_matrix([keyed]), trained().predict_proba([ROWS[0] | {"rare": None}]))


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_a_list_may_hold_whatever_a_lone_record_may(client, number):
    record = b'{"event_time": 5, "features": {"a": %b, "b": 1}}' % number.encode()
    (status, alone), listed = (
        client.call("/predict", body) for body in (record, b"\xef\xbb\xbf[%b]" % record)
    )
    assert (status, listed[0]) == (200, 200) and json.loads(listed[1]) == [json.loads(alone)]


def test_a_list_does_not_make_a_record_larger(client):
    body = json.dumps([{"features": {"a": 1, "note": "é" * 400_000}}], ensure_ascii=False).encode()
    assert client.call("/predict", body)[0] == 200


def test_a_binary_integer_key_is_sent_as_its_digits(tmp_path):
    with serving(tmp_path / "model", mapping=FieldMapping(id_field="@key:int")) as client:
        assert [client.predict(ROWS[0], f"?key={key}")["id"] for key in (42, 1234)] == ["42", "1234"]
        assert client.call("/predict?key=abcd", b"{}")[0] == 400


def test_each_key_meets_the_model_of_its_partition(tmp_path):
    with serving(tmp_path / "model", [trained(100), trained(101), trained(102)]) as client:
        for one in client.predict(MESSAGES[:30]):
            assert one["model_version"] - 100 == one["partition"] == murmur2(one["id"].encode(), 3)
        assert {one["partition"] for one in client.predict(MESSAGES[:30], "?key=c1")} == {murmur2(b"c1", 3)}


def test_a_swap_fails_no_request_and_a_damaged_file_leaves_the_old_model(tmp_path):
    path, versions = tmp_path / "model", []
    with serving(path, [trained(100)]) as client:

        def ask_until_the_last():
            while versions[-1:] != [300]:
                versions.append(client.predict(MESSAGES[0])["model_version"])
                time.sleep(0.002)

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(ask_until_the_last)
            save_models(path, [trained(200)])
            eventually(lambda: 200 in versions or asking.done())
            path.write_bytes(b"half a file")
            eventually(lambda: client.metric("refresh_failing"))
            status, text = client.call("/readyz")
            save_models(path, [trained(300)])
            asking.result()
        assert status == 200 and "is damaged" in text
        assert versions == sorted(versions) and {200, 300} <= set(versions)
        os.utime(path, (0, time.time() - 3_600))
        eventually(lambda: client.metric("model_age_seconds") >= 3_600)
        assert (client.metric("model_version"), client.metric("refresh_failing")) == (300, 0)


def test_the_command_serves_on_loopback_until_sigterm(tmp_path):
    save_models(tmp_path / "model", [trained()])
    flags, client = ["score", "--load-model", tmp_path / "model", "--port"], Client(free_port())
    environment = os.environ | {"DRIFTLINE_TOKEN": "t"}
    with subprocess.Popen(
        [*DRIFTLINE, *flags, str(client.port)], env=environment, stderr=subprocess.PIPE
    ) as process:
        try:
            eventually(client.is_ready)
            assert client.call("/predict", b"{}")[0] == 401
            assert client.predict(MESSAGES[0], Authorization="Bearer t")["id"] == "r0"
            garbled = {"Authorization": "Bearer t", "Content-Encoding": "gzip"}
            assert client.call("/predict", b"not gzip", garbled)[0] == 400
            assert "Cannot listen on 127.0.0.1" in driftline(*flags, client.port, status=2).stderr
        finally:
            process.send_signal(signal.SIGTERM)
        log = process.stderr.read().decode()
    assert f"http://127.0.0.1:{client.port}/predict" in log and "Traceback" not in log
    assert process.returncode == 0


def test_protobufs_json_is_read_with_its_schema_and_refused_without(tmp_path):
    (tmp_path / "a.proto").write_text('syntax = "proto3"; message A { int64 item_count = 1; bool gift = 2; }')
    rows = [{"item_count": count % 9, "gift": count % 2} for count in range(200)]
    learner, sent = SGDMLP().partial_fit(rows, np.arange(200) % 3), {"itemCount": "5"}
    mapping = FieldMapping(features_schema=(tmp_path / "a.proto",))
    with serving(tmp_path / "model", [learner], mapping.selection, mapping=mapping) as client:
        expected = learner.predict_proba([{"item_count": 5, "gift": 0}])
        np.testing.assert_allclose(as_matrix(client.predict([sent])), expected, atol=1e-6)
    with serving(tmp_path / "model", [learner], mapping.selection) as client:
        status, text = client.call("/predict", json.dumps(sent).encode())
        assert status >= 400 and "--features-schema" in text


def test_a_misnamed_record_is_refused_without_the_others_in_its_batch():
    learner = SGDMLP().partial_fit([{"item_count": count} for count in range(20)], np.arange(20) % 2)
    messages = [
        PlainMessage(json.dumps({"features": {name: 5}}).encode()) for name in ("item_count", "itemCount")
    ]
    good, bad = Scorer(ScoreSettings(FieldMapping())).score(
        Models({0: ServedModel(learner, "id", 0)}, 1), messages
    )
    assert json.loads(good)["prediction"] is not None and "snake case" in bad.detail
