from datetime import UTC, datetime, timedelta

import pytest

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_CLASSES, MAX_FEATURES
from driftline.pipeline.datasets.settings import SourceSettings
from tests.pipeline.datasets.reading import lines

pytestmark = pytest.mark.usefixtures("small_blocks")

MEASURED = [f"{number}.5" for number in range(200)]


def with_feature(cells):
    return lines("a,y", *(f"{cell},{row % 2}" for row, cell in enumerate(cells)))


def with_labels(cells):
    return lines("a,y", *(f"{row},{cell}" for row, cell in enumerate(cells)))


@pytest.mark.parametrize("row", [0, 20, 170])
@pytest.mark.parametrize("word", ["oops", "#DIV/0!", "1_0"])
def test_a_stray_word_among_numbers_is_named(load, refusal, row, word):
    text = with_feature([*MEASURED[:row], word, *MEASURED[row:]])
    assert f"line {row + 2}, column 'a': {word!r} is not a number" in refusal(text)
    assert load(text, missing=(word,)).column("a")[row : row + 2] == [None, row + 0.5]
    assert load(text, text_columns=("a",)).column("a")[row : row + 2] == [word, f"{row}.5"]


def test_a_word_that_fills_most_of_a_measurement_is_still_stray(refusal):
    assert "--missing" in refusal(with_feature(["unknown"] * 26 + MEASURED))


def test_a_late_decimal_comma_is_not_read_as_thousands(refusal):
    assert "--decimal" in refusal(lines("a;y", *["7;u"] * 100, "1,234;v"))


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1", "", "NaN", "inf", "-", "None", "n/a", "1e3", "007"], {}, [1, *[None] * 6, 1000, 7]),
        (["TRUE", "false", "?"], {}, [1, 0, None]),
        (["red", "none", "-", "NA"], {}, ["red", "none", "-", None]),
        (["DE", "NA", "NULL"], {}, ["DE", "NA", None]),
        (["red", "NA", "NULL"], {"text_columns": ("a",)}, ["red", "NA", None]),
        (["123.0", "True", "07", "2.5"], {"text_columns": ("a",)}, ["123", "true", "07", "2.5"]),
        (["-999", "-999.0", "5"], {"missing": ("-999",)}, [None, None, 5]),
        (["2", "4", "5more"] * 2, {}, ["2", "4", "5more"] * 2),
        (["none"] * 40 + ["red"], {}, ["none"] * 40 + ["red"]),
        (["0", "1"] * 20 + ["3+"] * 2, {}, ["0", "1"] * 20 + ["3+"] * 2),
        ([""] * 120 + ["red"], {}, [None] * 120 + ["red"]),
        (["NaN"] * 120 + ["2.5"], {}, [None] * 120 + [2.5]),
    ],
)
def test_feature_values(load, cells, settings, expected):
    assert load(with_feature(cells), **settings).column("a") == expected


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (with_feature(["2", "4", "6", "5more"] * 5), "mixes numbers with '5more'"),
        (with_feature(["unknown"] * 100 + MEASURED), "holds numbers"),
        (with_feature(["unknown"] * 1_250 + MEASURED), "mixes numbers with earlier words"),
        (with_feature(f"{row}.5 kg" for row in range(1_000)), "hardly repeated"),
        (with_feature(f"1/3/2026 {row // 90}:{row % 90 % 60}" for row in range(1_000)), "--time-field"),
        (with_labels(["0", "1"] * 60 + ["oops"]), "'oops' among numbers"),
        (with_labels(["up", "down", "Up"]), "both 'up' and 'Up'"),
        (with_labels(["EU", "US", "NA"]), "'NA' is read as missing"),
        (with_labels(["same"] * 3), "one class"),
        (with_labels([""] * 3), "always missing"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_doubtful_reading_is_announced_once(load, caplog, text, warning):
    load(text)
    [message] = caplog.messages
    assert warning in message


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "1.0", "1.000000000000000000e+00", "+1", "-0.0", "2.50"], ["1", "1", "1", "1", "0", "2.5"]),
        (["01", "1", "12345678901234567891"], ["01", "1", "12345678901234567891"]),
        (["1.10", "1.1", "beta"], ["1.10", "1.1", "beta"]),
        (["5%", "$10"], ["5%", "$10"]),
        (["+", "-", "None", "TRUE"], ["+", "-", "None", "true"]),
        (["a", "", "?", "b"], ["a", None, None, "b"]),
        (["0.5", "1.0", "1.5"] * 3, ["0.5", "1", "1.5"] * 3),
        ([str(row % 120) for row in range(600)], [str(row % 120) for row in range(600)]),
    ],
)
def test_labels(load, cells, expected):
    assert load(with_labels(cells)).labels == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (MEASURED, "continuous"),
        (MEASURED[:8], "continuous"),
        (["0"] * 150 + MEASURED, "continuous"),
        (range(100_000, 200_000, 1000), "continuous"),
        (["a", "b" * 1001], "more than 1000 characters"),
        ([f"id{row}" for row in range(400)], "looks like an id"),
        ([f"c{row // 2}" for row in range(2 * MAX_CLASSES + 1)], "the limit is 1,000"),
    ],
)
def test_a_label_that_is_no_class_is_refused(refusal, cells, cause):
    assert cause in refusal(with_labels(cells))


def test_fractions_can_be_declared_classes(load):
    assert load(with_labels(MEASURED), text_columns=("y",)).labels == MEASURED


@pytest.mark.parametrize("label", ["y", "1", "-3"])
def test_columns_are_given_by_name_or_index(load, label):
    contents = load(lines("id,y,a,b", "7,u,1,2", "8,v,3,4"), label_column=label, drop_columns=("id", "3"))
    assert (contents.records, contents.labels) == ([{"a": 1}, {"a": 3}], ["u", "v"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"label_column": "z"},
            "no column 'z' for --label-column. Give an index from 0 to 1, or one of 'a', 'y'",
        ),
        ({"drop_columns": ("2",)}, "no column '2' for --drop-column"),
        ({"label_column": "y", "drop_columns": ("y",)}, "cannot also be dropped"),
        ({"drop_columns": ("a",)}, "no column is left"),
        ({"encoding": "klingon"}, "--encoding klingon is unknown"),
    ],
)
def test_wrong_flags(refusal, settings, cause):
    assert cause in refusal(with_labels("uv"), **settings)


def test_the_widest_file_is_read_and_a_wider_one_refused(load, refusal):
    assert len(load(lines("1," * MAX_FEATURES + "u")).records[0]) == MAX_FEATURES
    assert "limit is 10,000" in refusal(lines("1," * (MAX_FEATURES + 1) + "u"))


def test_a_files_text_cannot_drive_the_terminal(load):
    assert "\x1b" not in load(lines("a,\x1b[2Jy", "1,0", "2,1")).description


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("2026-01-01", None),
        ("2026/01/01 00:00", None),
        ("2026-01-01T01:00:00+01:00", None),
        ("2026-01-01 00:00:00.000000000Z", None),
        ("20260101", None),
        ("1 Jan 2026 00:00:00", None),
        ("2026-01-01 00:00:00 UTC", None),
        ("1767225600", None),
        ("1767225600000", None),
        ("1767225600000000", None),
        ("1.7672256e18", None),
        ("1767225600", "s"),
        ("01.01.2026", "%d.%m.%Y"),
    ],
)
def test_times(load, cell, time_format):
    contents = load(lines("a,y,t", f"1,u,{cell}"), time_column="t", time_format=time_format)
    assert (contents.records, contents.labels, contents.times) == ([{"a": 1}], ["u"], [1767225600000])


def test_label_times(load):
    contents = load(
        lines("t,known,a,y", "1,9,0,u", "2,,0,", "3,3.5,0,v"), time_column="t", label_time_column="1"
    )
    assert (contents.times, contents.label_times) == ([1000, 2000, 3000], [3500, 9000])
    assert contents.labels == ["u", None, "v"]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (",9", ", column 't': the row has no time"),
        ("01/02/2024,9", ": the event time is '01/02/2024', not"),
        ("1e300,9", ": the event time is '1e300', not"),
        ("6,5", ", column 'known': the label's time is missing, or is before"),
        ("6,", ", column 'known': the label's time is missing"),
    ],
)
def test_a_wrong_time_is_named_by_its_line(refusal, times, cause):
    text = lines("t,known,a,y", *["5,9,0,u"] * 50, f"{times},0,v")
    assert f"line 52{cause}" in refusal(text, time_column="t", label_time_column="known")


@pytest.mark.parametrize(
    "settings", [{}, {"time_column": "t", "label_delay": 1}, {"time_column": "t", "label_batch": 2}]
)
def test_label_times_need_row_times_and_no_other_schedule(settings):
    with pytest.raises(BadInputError, match="--label-time-column"):
        SourceSettings("data.csv", label_time_column="known", **settings)


def test_a_file_of_feature_messages_has_the_features_that_serve_finds(load):
    message = '{"id": "r%d", "features": {"a": %d.5, "city": "Paris"}, "event_time": 17, "label": "yes"}'
    contents = load(lines(*(message % (n, n) for n in range(3))), "own.jsonl")
    assert contents.records == [{"a": n + 0.5, "city": "Paris"} for n in range(3)]


def test_a_column_named_label_is_never_a_feature(load, caplog):
    text = lines("label,a,city", *["yes,1,Paris", "no,2,Rome"] * 5)
    assert (load(text).records[0], load(text).labels[0]) == ({"a": 1, "city": "Paris"}, "yes")
    assert load(text, label_column="city").records[0] == {"a": 1} and "--label-column label" in caplog.text


def test_an_accountants_negative_numbers(load):
    cells = ["(1.25)", '"($1,200.50)"', "$(3)", "4.5"]
    assert load(lines("a,class", *(f"{cell},x" for cell in cells))).column("a") == [-1.25, -1200.5, -3, 4.5]


def test_measurements_among_many_words_name_one_of_the_words(load, caplog):
    load(lines("a,class", *(f"{n}.5{' CR' * (n % 2)},{'xy'[n % 2]}" for n in range(1, 100))))
    assert "mixes numbers with '1.5 CR'" in caplog.text


def test_the_names_that_pandas_gives_three_columns_are_a_header(load):
    assert load(lines("0,1,2", *(f"{n}.5,{n}.25,{n % 2}" for n in range(20)))).labels == ["0", "1"] * 10


HOURS = [datetime(2026, 10, 21, tzinfo=UTC) + timedelta(minutes=60 * 13 * step) for step in range(40)]


def with_times(cells):
    return lines("t,a,y", *(f"{cell},1,{row % 2}" for row, cell in enumerate(cells)))


@pytest.mark.parametrize("pattern", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S000"])
def test_digits_that_start_with_the_year_are_a_date(load, pattern):
    times = load(with_times(f"{hour:{pattern}}" for hour in HOURS), time_column="t").times
    assert times == [hour.timestamp() * 1000 for hour in HOURS]


@pytest.mark.parametrize("pattern", ["%y%m%d", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S", "%d%m%Y", "%Y%m"])
def test_other_dates_of_digits_are_not_taken_for_counts(load, refusal, pattern):
    text = with_times(f"{hour:{pattern}}" for hour in HOURS)
    assert "could be a date or a count since 1970. Give --time-format" in refusal(text, time_column="t")
    first = load(text, time_column="t", time_format=pattern).times[0]
    assert f"{datetime.fromtimestamp(first / 1000, UTC):{pattern}}" == f"{HOURS[0]:{pattern}}"


@pytest.mark.parametrize("first", [0, 100_101, 26_102_100, 1_701_011_200])
def test_counts_of_seconds_that_start_like_a_date_stay_counts(load, first):
    seconds = range(first, first + 3_000, 7)
    assert load(with_times(seconds), time_column="t").times == [1000 * second for second in seconds]


def test_a_row_of_the_default_class_needs_no_label_time(load, refusal, caplog):
    text = lines("t,known,a,y", "1,,0,0", "2,5,0,1", "3,,0,0.0")
    columns = {"time_column": "t", "label_time_column": "known"}
    contents = load(text, **columns, default_label="0")
    assert (contents.labels, contents.label_times) == ([None, "1", None], [5000])
    assert "--default-label" in refusal(text, **columns)
    assert "line 2, column 'known'" in refusal(text, **columns, default_label="1")


def test_one_reported_class_and_a_default_are_two_classes(load, caplog):
    load(with_labels(["fraud", "", ""]), default_label="ok")
    assert not caplog.messages


def test_times_that_may_be_a_spreadsheets_day_numbers_are_pointed_out(load, caplog):
    load(with_times(["46082.375", "46083.5"]), time_column="t")
    assert "day numbers" in caplog.text


def test_a_short_last_block_does_not_make_customers_look_like_row_ids(load, caplog):
    load(with_feature(f"customer {row % 30}" for row in range(75)))
    assert not caplog.messages


def test_a_list_of_text_that_was_printed_into_a_cell_is_a_set(load):
    cells = ["['Sci-Fi']", '"[\'a b\', ""it\'s""]"', "['a' 'b']", '"[""\\ud83d\\ude00""]"', "[]", ""]
    sets = [["Sci-Fi"], ["a b", "it's"], ["a", "b"], ["😀"], None, None]
    assert load(with_feature(cells * 20)).column("a") == sets * 20
    assert load(with_feature(cells), text_columns=("a",)).column("a") == sets
    assert load(with_feature(["['a']", "[sic]"])).column("a") == ["['a']", "[sic]"]


@pytest.mark.parametrize(
    ("cells", "lists"),
    [
        (["{a,b}", '{""New York"",NULL,7}', "{}"], [["a", "b"], ["New York", None, "7"], None]),
        (["{'a', 'b c'}", "set()"], [["a", "b c"], None]),
        (["{6F96-19FF}", "{0A}"], ["{6F96-19FF}", "{0A}"]),
        (["[0-10]", "[10-20]"], ["[0-10]", "[10-20]"]),
    ],
)
def test_other_printed_lists_and_what_only_looks_like_one(load, cells, lists):
    assert load(with_feature([f'"{cell}"' for cell in cells])).column("a") == lists


def test_a_printed_list_of_numbers_is_read_as_on_a_topic(load):
    text = lines("a,y", '"[7, 0.5]",p', "[-1. 2e3],q", '"{8,9}",p')
    assert load(text).records == [{"a.0": 7, "a.1": 0.5}, {"a.0": -1, "a.1": 2000}, {"a.0": 8, "a.1": 9}]
    assert load(text, text_columns=("a",)).column("a") == [["7", "0.5"], ["-1", "2000"], ["8", "9"]]


def test_a_column_named_label_in_capitals_is_the_label_too(load):
    assert load(lines("Label,a,city", "yes,1,Paris", "no,2,Rome")).labels == ["yes", "no"]
