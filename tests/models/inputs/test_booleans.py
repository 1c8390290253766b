"""A model gets booleans in the form that it has learned, however a file or a topic writes them."""

import json
from itertools import product

import pandas
import pytest

from driftline.models import SGDMLP
from driftline.models.base.learner import as_learned
from driftline.models.inputs.tables import predict_then_learn, rows_of
from driftline.schemas.codec import Codec
from tests.pipeline.datasets import reading, test_dumps
from tests.schemas.support import cells, cells_of, decode, write

FLAGS = [True, False, False, True] * 10
FORMS = {
    "csv letters": ("csv", "ft"),
    "json booleans": ("json", (False, True)),
    "json letters": ("json", "ft"),
    "avro letters": ("avro", "ft"),
}


def rows_in(form, spelled, folder, count=None):
    values = [spelled[flag] for flag in FLAGS[:count]]
    if form == "csv":
        (folder / "a.csv").write_text(reading.lines("gift,label", *(f"{one},{one}" for one in values)))
        return test_dumps.read(folder / "a.csv", None)[0].rows
    messages = [write(form, "features", {"id": "r", "features": {"gift": one}}) for one in values]
    return decode(Codec(form, keep_texts=True), "features", messages)[0].rows


def taught(rows):
    learner = SGDMLP()
    learner.run(predict_then_learn(rows, list(map(json.dumps, FLAGS))))
    return learner


@pytest.mark.parametrize(("first", "then"), list(product(FORMS, FORMS)))
def test_a_model_gets_the_form_that_it_was_taught(tmp_path, first, then):
    learner = taught(rows := rows_in(*FORMS[first], tmp_path))
    for count in (4, 40):
        given = as_learned(rows_in(*FORMS[then], tmp_path, count), learner)
        assert cells(given) == cells(rows)[:count] and given.records() == rows.records()[:count]


def test_the_library_reads_true_in_quotes_as_the_boolean_that_it_knows():
    learner = taught(rows_of({"gift": flag} for flag in FLAGS))
    said = learner.predict_proba([{"gift": one} for one in (True, "t", "true", "TRUE", False, "f", "False")])
    assert (said[:4] == said[0]).all() and (said[4:] == said[4]).all() and (said[0] != said[4]).all()


def test_t_and_f_among_other_letters_stay_categories(tmp_path):
    (tmp_path / "a.csv").write_text(reading.lines("cap,label", *["t,a", "f,b", "x,a"] * 5))
    rows = test_dumps.read(tmp_path / "a.csv", None)[0].rows
    assert cells(as_learned(rows, SGDMLP())) == cells_of(*[{"cap": letter} for letter in "tfx"] * 5)


def test_the_whole_file_decides_whether_letters_are_booleans(tmp_path):
    start = ["f,f,t,,a", "f,f,f,,a"] * 11_000  # more than a block
    (tmp_path / "a.csv").write_text(reading.lines("sex,rare,cap,new,label", *start, "m,t,x,t,b"))
    rows = test_dumps.read(tmp_path / "a.csv", None)[0].rows
    assert rows[:1].records() == [{"sex": "f", "rare": 0, "cap": "t"}]
    assert rows[-1:].records() == [{"sex": "m", "rare": 1, "cap": "x", "new": 1}]


@pytest.mark.parametrize("pair", ["ft", ("False", "True")])
def test_a_model_that_learned_booleans_as_text_gets_every_form_so(pair):
    learner = taught(rows_of({"gift": pair[flag]} for flag in FLAGS))
    wanted = learner.predict_proba([{"gift": one} for one in pair]).tolist()
    for other in ((False, True), ("false", "true")):
        assert learner.predict_proba([{"gift": one} for one in other]).tolist() == wanted
    assert learner.predict_proba(pandas.DataFrame({"gift": [False, True]})).tolist() == wanted


@pytest.mark.parametrize("values", ["fm", ("f", 1)])
def test_a_letter_that_a_model_knows_among_other_values_is_no_boolean(values):
    learner = taught(rows_of({"x": values[flag]} for flag in FLAGS))
    rows = rows_of({"x": one} for one in ("f", 0, 1))
    assert cells(as_learned(rows, learner)) == cells(rows)
