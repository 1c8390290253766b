"""Models of format 2 learned codes and printed lists as they were written, and must still know them.

Each fixture was made by `evaluate FILE --learner NAME --save-model`, with `CODES`, from `written(6_000)`,
and that of `kalman-adl` with `--set trees=false --set memory=0`, to keep it small.
"""

import csv
import json
from dataclasses import replace
from random import Random

import pytest

from driftline.models import KalmanADL
from driftline.models.base.learner import as_learned
from driftline.models.files import load_models
from driftline.models.inputs.rows import Rows, feature_key
from driftline.models.inputs.tables import predict_only, predict_then_learn
from driftline.pipeline.kafka.input.copies import decode_copied_features, encode_copies
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import PlainMessage
from tests.pipeline.cli.test_evaluate import evaluate, read_csv
from tests.schemas.support import cells, cells_of, decode, write
from tests.support import ROOT

FIXTURES = ROOT / "tests/models/fixtures"
CODES = ["--text-column", "shop", "--text-column", "plan", "--text-column", "member"]
VALUES = {  # every other one means fraud
    "shop": [f"{number}.0" for number in range(7_000, 7_060)],
    "plan": ["1.0", "2.0", "3.00", "4"],
    "member": ["True", "False", "Unknown", "TRUE"],
    "tags": ["['a', 'b']", "['b', 'a']", "[]", "['c']"],
    "sizes": ["[1, 2]", "[2, 1]", "[1]", "[2]"],
}
MAPPING = FieldMapping(categorical=("shop", "plan", "member"))


def written(count):
    """Each row has one value, so that its class shows whether that value is known."""
    draws = Random(0)
    for row in range(count):
        name = list(VALUES)[row % len(VALUES)]
        index = int(draws.random() * len(VALUES[name]))
        yield {name: VALUES[name][index], "label": "fraud" if index % 2 else "fine"}


def saved(path, count):
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, [*VALUES, "label"])
        table.writeheader()
        table.writerows(written(count))
    return path


def from_a_topic(records):
    messages = [write("json", "features", {"id": "r", "shop": one["shop"]}) for one in records]
    return decode(Codec("json", replace(MAPPING, id_field="id"), keep_texts=True), "features", messages)[0]


@pytest.mark.parametrize(("learner", "unlearned"), [("kalman-adl", None), ("sgd", "shop")])
def test_a_stored_model_knows_the_values_of_its_own_file(tmp_path, learner, unlearned):
    flags = ["--load-model", FIXTURES / f"spellings-{learner}-2.model", "--label-delay", 1_000, *CODES]
    evaluate(saved(tmp_path / "a.csv", 300), *flags, "--predictions", tmp_path / "out.csv")
    pairs = zip(written(300), read_csv(tmp_path / "out.csv"), strict=True)
    assert not [row for row, said in pairs if said["prediction"] != row["label"] and unlearned not in row]


@pytest.mark.parametrize("count", [5, 300])
@pytest.mark.parametrize("is_copied", [False, True])
def test_it_knows_them_on_a_topic_and_learns_new_codes_in_their_one_spelling(count, is_copied):
    [learner] = load_models(FIXTURES / "spellings-kalman-adl-2.model")
    known = [row for row in written(count) if "shop" in row]
    batch = from_a_topic([*known, {"shop": "12.0"}])
    if is_copied:
        copies = [PlainMessage(value, key.encode()) for key, value, _ in encode_copies(batch)]
        batch = decode_copied_features(copies)[0]
    rows = as_learned(batch.rows, learner)
    assert cells(rows) == cells_of(*({"shop": row["shop"]} for row in known), {"shop": "12"})
    assert rows.records() == [*({"shop": row["shop"]} for row in known), {"shop": "12"}]
    said = learner.run(predict_only(rows)).probabilities.argmax(axis=1)
    assert [learner.classes[index] for index in said[:-1]] == [row["label"] for row in known]


def test_a_new_model_gets_one_spelling_before_and_after_it_has_learned_it():
    learner, records = KalmanADL(), [{"shop": text} for text in ("7.0", "7", "8.00", "True") * 10]
    for _ in range(2):
        rows = as_learned(from_a_topic(records).rows, learner)
        assert cells(rows) == cells_of(*[{"shop": text} for text in ("7", "7", "8", "true") * 10])
        learner.run(predict_then_learn(rows, ["a", "b"] * 20))


def test_no_written_text_is_left_when_other_readers_copies_or_a_full_row_follow():
    schema = {"type": "struct", "fields": []}
    prose = {f"note{n}": " ".join(f"w{word}" for word in range(256 - (n == 0))) for n in range(8)}
    last = max((f"shop{n}" for n in range(99)), key=feature_key)  # so that its members are cut off
    records = [{"schema": schema, "payload": {"id": "r", last: shop}} for shop in ("7.0", "8")]
    records.append({"id": "r", last: "9.0", **prose})
    mapping = FieldMapping(id_field="id", categorical=(last,))
    batches = (decode(Codec("json", mapping), "features", [json.dumps(one).encode()])[0] for one in records)
    copies = [PlainMessage(value, b"r") for batch in batches for _, value, _ in encode_copies(batch)]
    rows = as_learned(decode_copied_features(copies)[0].rows, KalmanADL())
    assert cells(rows) == cells_of({last: "7"}, {last: "8"}, {last: "9", **prose})


def test_two_spellings_of_one_code_do_not_seem_to_give_the_label_away(tmp_path):
    labels = Random(0).choices("ab", k=2_000)
    lines = (f"{'1.0' if label == 'a' else '1'},{n % 7},{label}\n" for n, label in enumerate(labels))
    (tmp_path / "a.csv").write_text("plan,x,label\n" + "".join(lines))
    assert "gives the label" not in evaluate(tmp_path / "a.csv", "--text-column", "plan").stderr


def test_one_known_printed_list_keeps_its_column_whole(tmp_path):
    (tmp_path / "a.csv").write_text("tags,label\n" + "\"['b', 'a']\",fraud\n" * 9 + "['new'],fine\n")
    flags = "--load-model", FIXTURES / "spellings-sgd-2.model", "--label-delay", 100
    evaluate(tmp_path / "a.csv", *flags, "--predictions", tmp_path / "out.csv")
    said = read_csv(tmp_path / "out.csv")[0]
    assert said["prediction"] == "fraud" and float(said["probability"]) > 0.99


def test_a_set_that_follows_a_code_is_not_taken_for_its_written_text():
    batches = [from_a_topic([{"shop": shop}]).rows for shop in ("7.0", "8", ["x"], "9.0")]
    rows = as_learned(Rows.concatenate(batches), KalmanADL())
    assert cells(rows) == cells_of({"shop": "7"}, {"shop": "8"}, {"shop": ["x"]}, {"shop": "9"})


@pytest.mark.parametrize("learner", ["kalman-adl", "sgd"])
def test_a_model_that_learned_printed_lists_as_sets_goes_on_so(tmp_path, learner):
    source, first, second = saved(tmp_path / "a.csv", 300), tmp_path / "1.model", tmp_path / "2.model"
    evaluate(source, "--learner", learner, "--save-model", first)
    evaluate(source, "--load-model", first, "--save-model", second)
    assert set(load_models(first)[0].input_keys()) == set(load_models(second)[0].input_keys())
