"""A history and its topic spell ids, labels and codes in their own ways, and must still mean the same."""

import json
import random

import pytest

from driftline.models import SGDMLP
from driftline.models.files import load_models, read_model_file, save_models
from driftline.models.inputs.rows import feature_key
from driftline.models.inputs.tables import predict_then_learn, rows_of
from tests.pipeline.cli.test_evaluate import evaluate, summary

SGD = ("--learner", "sgd")
ROWS = [(row, x, x > 0) for row, x in enumerate(random.Random(0).choices([-2, -1, 1, 2], k=600))]


def csv(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))
    return path


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def live_accuracy(folder, model, records, *flags):
    topic = jsonl(folder / "live.jsonl", records)
    return summary(topic, "--id-field", "id", "--load-model", model, "--pause-learning", *flags)["accuracy"]


@pytest.mark.parametrize("spelled", [str, int, float, lambda label: str(label).upper()])
def test_a_history_of_booleans_in_any_spelling_is_right_on_its_topic(tmp_path, spelled):
    history = csv(tmp_path / "h.csv", "x,label", [(x, spelled(label)) for _, x, label in ROWS])
    evaluate(history, *SGD, "--save-model", tmp_path / "m")
    records = [{"id": row, "x": x, "label": label} for row, x, label in ROWS]
    assert live_accuracy(tmp_path, tmp_path / "m", records) == 1


def test_a_model_whose_classes_were_stored_in_another_spelling_keeps_them(tmp_path):
    learner = SGDMLP()
    learner.run(predict_then_learn(rows_of({"x": x} for _, x, _ in ROWS), [str(y) for *_, y in ROWS]))
    save_models(tmp_path / "m", [learner])
    topic = jsonl(tmp_path / "t.jsonl", ({"id": row, "x": x, "label": label} for row, x, label in ROWS))
    flags = "--id-field", "id", "--load-model", tmp_path / "m", "--save-model", tmp_path / "m"
    result = summary(topic, *flags, "--positive-label", "true")
    assert (result["accuracy"], result["recall"]) == (1, 1)
    assert sorted(load_models(tmp_path / "m")[0].classes) == ["False", "True"]


def test_codes_that_pandas_wrote_as_floats_are_the_topics_codes(tmp_path):
    history = csv(tmp_path / "h.csv", "shop,label", [(float(x + 7), label) for _, x, label in ROWS])
    evaluate(history, *SGD, "--categorical", "shop", "--save-model", tmp_path / "m")
    for spelled in (int, float, str):
        records = [{"id": row, "shop": spelled(x + 7), "label": label} for row, x, label in ROWS]
        assert live_accuracy(tmp_path, tmp_path / "m", records, "--categorical", "shop") == 1


def test_ids_that_pandas_wrote_as_floats_join_and_rounded_ones_are_refused(tmp_path):
    rows = jsonl(tmp_path / "rows.jsonl", ({"id": row, "x": x} for row, x, _ in ROWS))
    labels = csv(tmp_path / "labels.csv", "id,label", [(float(row), label) for row, _, label in ROWS])
    assert summary(rows, *SGD, "--id-field", "id", "--label-file", labels)["label_outcomes"]["joined"] == 600
    rounded = csv(tmp_path / "rows.csv", "id,x", [("2.02601E+17", 1)] * 3)
    assert "lost digits" in evaluate(rounded, *SGD, "--label-file", labels, status=2).stderr


@pytest.mark.parametrize("default", ["0.0", " 0", "False"])
def test_labels_in_flags_and_with_spaces_make_no_third_class(tmp_path, default):
    records = [{"id": row, "x": x, "label": ["0 ", 1.0][y] if row % 3 or y else None} for row, x, y in ROWS]
    flags = "--id-field", "id", "--default-label", default, "--save-model", tmp_path / "m"
    evaluate(jsonl(tmp_path / "t.jsonl", records), *SGD, *flags)
    assert len(load_models(tmp_path / "m")[0].classes) == 2


def test_a_model_that_knows_an_envelopes_fields_under_payload_goes_on_with_them(tmp_path):
    save_models(
        tmp_path / "m", [SGDMLP().partial_fit([{"payload.x": x} for _, x, _ in ROWS], [y for *_, y in ROWS])]
    )
    records = [{"schema": None, "payload": {"id": row, "x": x, "label": y}} for row, x, y in ROWS]
    assert live_accuracy(tmp_path, tmp_path / "m", records, "--include", "payload.x") == 1


def test_a_model_that_knows_a_list_by_position_goes_on_with_it(tmp_path):
    firsts = ["yes" if y else "no" for *_, y in ROWS]
    model = SGDMLP().partial_fit(
        [{"tags.0": first, "tags.1": "no"} for first in firsts], [y for *_, y in ROWS]
    )
    save_models(tmp_path / "m", [model])
    records = [
        {"id": row, "tags": [first, "no"], "label": y}
        for (row, _, y), first in zip(ROWS, firsts, strict=True)
    ]
    assert live_accuracy(tmp_path, tmp_path / "m", records, "--id-field", "id") == 1


@pytest.mark.parametrize(
    ("record", "warning"),
    [
        (lambda row: {"user_id": row % 50, "label": row % 2}, "'user_id' look like ids or codes"),
        (lambda row: {"note": f"order {row}", "label": row % 2}, "'note' has hardly repeated a value"),
        (lambda row: {"x": row % 7, "label": row % 90}, "quantities, give --target number"),
    ],
)
def test_what_cannot_be_learned_as_it_is_gets_a_warning(tmp_path, caplog, record, warning):
    topic = jsonl(tmp_path / "t.jsonl", ({"id": row} | record(row) for row in range(1_000)))
    said = evaluate(topic, *SGD, "--id-field", "id").stderr + caplog.text
    assert warning in said


@pytest.mark.parametrize("item", ["1", "null", "[]"])
def test_a_line_that_is_one_long_array_is_refused_before_its_items_are_named(tmp_path, monkeypatch, item):
    (tmp_path / "t.jsonl").write_text(f"[{','.join([item] * 200_000)}]\n")
    monkeypatch.delattr("driftline.schemas.records.fields.FieldTree._describe")
    assert "more than 50000 fields" in evaluate(tmp_path / "t.jsonl", *SGD, status=2).stderr


def test_a_history_whose_label_has_another_name_gets_no_warning(tmp_path, caplog):
    topic = jsonl(tmp_path / "t.jsonl", ({"id": row, "x": row % 5, "bad": row % 2} for row in range(1_200)))
    evaluate(topic, *SGD, "--id-field", "id", "--label-field", "bad")
    assert not caplog.text


def test_a_file_needs_none_of_the_files_that_the_config_names_for_kafka(tmp_path):
    (tmp_path / "c.toml").write_text('kafka-properties = "absent"\nfeatures-schema = "absent.proto"')
    assert summary("sea", *SGD, "--limit", 9, "--config", tmp_path / "c.toml")["rows"] == 9
    assert "Give a SOURCE" in evaluate(status=2).stderr


def test_an_entity_names_a_column_of_numbers_and_stays_with_the_model(tmp_path):
    rows = [(1_772_355_600 + row, row % 60, x, label) for row, x, label in ROWS]
    history, model = csv(tmp_path / "h.csv", "t,card,x,y", rows), tmp_path / "m"
    flags = history, *SGD, "--time-column", "t"
    assert "add --entity card" in evaluate(*flags).stderr
    assert "--entity 'cart' is no feature" in evaluate(*flags, "--entity", "cart", status=2).stderr
    for more in (("--entity", "features.card"), ("--load-model", model)):
        said = evaluate(*flags, *more, "--save-model", model).stderr
        assert "(text: 'card')" in said and "--entity" not in said
        [learner], mapping = read_model_file(model)[:2]
        assert feature_key("card: rows in the last hour") in learner.feature_keys()
        assert (mapping.categorical, mapping.own_messages) == (("card",), True)
