import bz2
import gzip
import lzma
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers import delimited
from tests.pipeline.datasets.reading import lines, zipped

HEADER = "amount,city,count,class"
ROWS = ["1234.5,Köln,3,ok", "-0.25,New York,,fraud", "7,Köln,12,ok", "0.125,,5,fraud", "9.5,Köln,0,ok"]
CLEAN, BARE = lines(HEADER, *ROWS), lines(*ROWS)
VALUES = [[1234.5, "Köln", 3], [-0.25, "New York", None], [7, "Köln", 12], [0.125, None, 5], [9.5, "Köln", 0]]
LABELS = ["ok", "fraud", "ok", "fraud", "ok"]


def each_cell(text, pattern):
    return lines(*(",".join(pattern.format(cell) for cell in row.split(",")) for row in text.splitlines()))


def german(text):
    return text.replace(",", ";").replace(".", ",")


SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": german,
    "decimal commas and thousands": lambda text: german(text).replace("1234", "1.234"),
    "quoted decimal commas": lambda text: each_cell(text, '"{}"').replace(".", ","),
    "thousands": lambda text: text.replace("1234.5", '"1,234.5"'),
    "money and percent": lambda text: text.replace("-0.25", "−$0.25").replace("0.125", "12.5%"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("fraud\n", "fraud\n\n,,,\n  \n"),
    "title": lambda text: "Payments in March\n\n" + text,
    "padded title": lambda text: "Payments,,,\n,,,\n" + text,
    "comments": lambda text: "# exported on Monday, 1 April\n" + text,
    "sep line": lambda text: "sep=;\n" + german(text),
    "question marks": lambda text: text.replace(",,", ",?,"),
    "NA": lambda text: text.replace(",,", ",NA,"),
    "padded cells": lambda text: each_cell(text, " {}  "),
    "padded quotes": lambda text: each_cell(text, ' "{}" '),
    "trailing delimiters": lambda text: text.replace("\n", ",,\n"),
    "totals": lambda text: text + "Total,,20,\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(load, form):
    named, bare = load(SAVED_AS[form](CLEAN)), load(SAVED_AS[form](BARE))
    assert named.records == [dict(zip(["amount", "city", "count"], row, strict=True)) for row in VALUES]
    assert bare.records == VALUES
    assert named.labels == bare.labels == LABELS


def test_the_description_says_what_was_understood(load):
    assert load("Payments\n" + german(CLEAN), drop_columns=("count",)).description.endswith(
        "data.csv: CSV split at ';' with a header from line 2 and decimal commas; "
        "2 features (text: 'city'); label 'class'; dropped 'count'"
    )


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: zipped(**{"data.csv": data, "__MACOSX/._data.csv": b"\0"}),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_and_cut_ones_refused(load, refusal, suffix):
    packed = PACKERS[suffix](CLEAN.encode())
    assert load(packed, f"data.csv.{suffix}") == load(CLEAN)
    assert "whole" in refusal(packed[: len(packed) // 2], f"data.csv.{suffix}")


def test_a_zip_of_several_files_is_not_guessed_at(refusal):
    assert "'test', 'train'" in refusal(zipped(test=CLEAN, train=CLEAN), "data.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(load, refusal, encoding):
    assert "--encoding" in refusal(CLEAN.encode(encoding))
    assert load(CLEAN.encode(encoding), encoding=encoding) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines(" 1.5   2  a", "2.5 3 b ", "4 5 a"), [[1.5, 2], [2.5, 3], [4, 5]]),
        (lines("a,y", '"x, ""y""\nz",1', "w,0"), [{"a": 'x, "y"\nz'}, {"a": "w"}]),
        (lines(",a,y", "0,1.5,1", "1,2.5,0"), [{"a": 1.5}, {"a": 2.5}]),
        (lines("a,a,,y", "1,2,3,0"), [{"a": 1, "a#1": 2, "#2": 3}]),
        (lines("0,1,2,3", "5,6,7,0"), [[5, 6, 7]]),
        (lines("a,y", "1,0", "\ufeffa,y", "2,1"), [{"a": 1}, {"a": 2}]),
        (lines("0,1,2,u", "0,1,5,u", "3,4,2,v"), [[0, 1, 2], [0, 1, 5], [3, 4, 2]]),
        (lines("a,y", "1,0,", "2,1,"), [{"a": 1}, {"a": 2}]),
        (lines("colour,y", "red,no", "red,yes"), [{"colour": "red"}] * 2),
        (
            lines("smoker,sex,y", *["smoker,m,u", "no,f,v"] * 10),
            [{"smoker": "smoker", "sex": "m"}, {"smoker": "no", "sex": "f"}] * 10,
        ),
        (lines("red,no", "red,yes", "blue,no"), [["red"], ["red"], ["blue"]]),
        (lines("a,y", "Total,1", "Part,0", "Total,0"), [{"a": "Total"}, {"a": "Part"}, {"a": "Total"}]),
        (lines("7,,,", "1,2,3,a", "4,5,6,a"), [[7, None, None], [1, 2, 3], [4, 5, 6]]),
        (lines("a,b,y", "x;1,2,u", "z;3,4,v"), [{"a": "x;1", "b": 2}, {"a": "z;3", "b": 4}]),
    ],
)
def test_layouts(load, text, expected):
    assert load(text).records == expected


@pytest.mark.parametrize(
    ("text", "cause", "settings", "first"),
    [
        (lines("a;y", "1,234;u", "987;v"), "--decimal", {"decimal": ","}, {"a": 1.234}),
        (lines("a;y", "1.234;u", "987;v"), "--decimal", {"decimal": ","}, {"a": 1234}),
        (lines("a,y", '"1,234",u', "987,v"), "--decimal", {"decimal": "."}, {"a": 1234}),
        (lines("400,402,kind", *["1,2,u", "3,4,v"] * 15), "--header", {"header": True}, {"400": 1, "402": 2}),
        (lines("a:y", "1:u", "2:v"), "--delimiter", {"delimiter": ":"}, {"a": 1}),
        (lines("Sales, 2024", "a,y", "1,0", "2,1"), "--skip-lines", {"skip_lines": 1}, {"a": 1}),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(load, refusal, text, cause, settings, first):
    assert cause in refusal(text)
    assert load(text, **settings).records[0] == first


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("before", [0, 3, 300])
@pytest.mark.parametrize(
    ("row", "cause"), [("1,u", "has 2 cells"), ("1,x,2,u", "has 4 cells"), ('1,x,"u', "not closed")]
)
def test_a_damaged_row_is_named_by_its_line(refusal, before, row, cause):
    message = refusal(lines("a,b,y", '1,"two\nlines",u', "", *["1,x,v"] * before, row, *["2,x,u"] * 5))
    assert f"line {before + 5}" in message
    assert cause in message


def test_a_damaged_first_row_is_not_taken_for_a_title(refusal):
    assert "line 1 has 2 cells" in refusal(lines("1,2", "1,2,u", "3,4,v", "5,6,u"))
    assert "line 1 has 2 cells" in refusal(lines("a,y", "1,2,u", "3,4,v", "5,6,u"), header=True)


def test_what_lies_past_the_limit_is_not_read(load):
    assert load(CLEAN + "end of report\n", limit=5) == load(CLEAN)


@pytest.mark.parametrize("text", ["", "\n\n", HEADER])
def test_a_file_with_no_rows_is_refused(refusal, text):
    assert "no rows" in refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        lines('"depth" "site" "state"', '"1" 2.5 "far east" "dry"', '"7" 4 "west" "wet"'),
        lines("depth\tsite\tstate", "1\t2.5\tfar east\tdry", "2\t4\twest\twet"),
        lines("depth,site,state", "Ann,2.5,far east,dry", "Bob,4,west,wet"),
        lines("Wells", '"depth";"site";"state"', '"a";2,5;"far east";"dry"', '"b";4;"west";"wet"'),
    ],
)
def test_row_names_under_no_header_cell_are_left_out(load, text):
    contents = load(text, "wells.txt")
    assert contents.records == [{"depth": 2.5, "site": "far east"}, {"depth": 4, "site": "west"}]
    assert contents.labels == ["dry", "wet"]


ZEEK = lines(
    r"#separator \x09",
    "#empty_field\t(empty)",
    "#unset_field\t-",
    "#fields\tbytes\tservice\tverdict",
    "#types\tcount\tstring\tstring",
    "5\tdns\tok",
    "-\t(empty)\tbad",
    "#close\t2026-03-01-10-00-00",
)
W3C = lines(
    "#Version: 1.0", "#Date: 2026-03-01 09:00:00", "#Fields: bytes service verdict", "5 dns ok", "- - bad"
)


@pytest.mark.parametrize("log", [ZEEK, W3C], ids=["Zeek", "W3C"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_log_names_its_columns_in_a_comment(load, log, copies):
    contents = load(log * copies, "conn.log")
    assert contents.records == [{"bytes": 5, "service": "dns"}, {"bytes": None, "service": None}] * copies
    assert contents.labels == ["ok", "bad"] * copies


@pytest.mark.parametrize(
    "footer", ["# end of export", "% 5 rows, 4 columns", "// done", "(5 rows)", "5 rows selected."]
)
def test_comments_and_row_counts_below_the_table_are_skipped(load, footer):
    assert load(CLEAN + lines(footer)) == load(CLEAN)


def test_a_damaged_row_is_no_comment_where_data_starts_with_the_same_mark(refusal):
    assert "line 4 has 2 cells" in refusal(lines("order,a,y", "#1,2,u", "#2,3,v", "#3,u", "#4,5,v"))


CELLS = st.sampled_from(
    ["1", "2", "x", "", " ", " x", '"x"', '"a,b"', '"a""b"', ' "x" ', '"x\ny"', '5"', "Total", "a", "b", "é"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["", "", "", ",", ",x"])), min_size=1, max_size=3))
def test_pyarrow_and_the_csv_module_read_alike(load, rows):
    def outcome():
        text = lines("a,b", *(f"{a},{b}{rest}" for a, b, rest in rows))
        try:
            return load(text, header=True, delimiter=",", text_columns=("a",))
        except BadInputError as error:
            return str(error)

    with patch.object(delimited, "_regular", return_value=None):
        expected = outcome()
    assert outcome() == expected


def test_a_long_file_that_turns_irregular_keeps_its_rows_and_line_numbers(load, refusal):
    rows = [f'{row},"shop {row % 7}",{row % 2}' for row in range(3_000)]
    text = lines("a,b,y", *rows[:2_000], "", *rows[2_000:])
    assert load(text).column("a") == list(range(3_000))
    assert load(text, limit=2_500).column("a") == list(range(2_500))
    assert "line 1502, column 'a'" in refusal(text.replace("\n1500,", "\noops,"))
    assert "line 2503, column 'a'" in refusal(text.replace("\n2500,", "\noops,"))


@pytest.mark.parametrize("before", [0, 3_000])
def test_quotes_in_tsv_that_is_not_quoted_are_text(load, before):
    texts = ["a b"] * before + ['"Hi" he said', '"never closed', "a b", 'a nail of 5"', '"the end']
    contents = load(lines("label\ttext", *(f"{row % 2}\t{text}" for row, text in enumerate(texts))))
    assert contents.column("text") == texts


@pytest.mark.parametrize("place", range(3))
def test_quoted_cells_may_be_long_and_have_several_lines_in_tsv_too(load, place):
    texts = ["a b", "two\nlines", 'ends\n"so"\n', "a\ttab\nand more", "long " * 40_000 + "end"]
    rows = [["label", "x"], *([str(row % 2), "1"] for row in range(len(texts)))]
    for row, text in zip(rows, ["text", *texts], strict=True):
        row.insert(place, '"' + text.replace('"', '""') + '"')
    assert load(lines(*map("\t".join, rows))).column("text") == list(map(str.strip, texts))


@pytest.mark.parametrize("mark", ",\t")
def test_a_quote_may_be_escaped_as_spark_does_it(load, mark):
    texts = {r'"say \"hi\", C:\\a"': r'say "hi", C:\a', r'"C:\"': "C:\\", r'"a \""b"""': r'a \"b"'}
    rows = (f"{text}{mark}{row % 2}" for row, text in enumerate(texts))
    assert load(lines(f"text{mark}label", *rows), header=True).column("text") == list(texts.values())


def test_a_column_and_its_namesake_under_features_stay_two(load):
    assert load(lines("features.x,x,label", "1,2,a", "3,4,b")).records[0] == {"x": 1, "x#1": 2}
