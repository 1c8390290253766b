import pytest

from driftline.schemas.records.times import USUAL_TEXT, compact_format, parse_time, unit_by_size

AFTERNOON = 1_772_381_280_000  # 1 March 2026, 16:08 UTC


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T16:08:00Z",
        "2026-03-01t16:08:00z",
        "2026-03-01 16:08",
        "20260301T160800Z",
        "2026/03/01 16:08:00",
        "2026/3/1 16:08",
        "2026.03.01 16:08:00",
        "2026-03-01 16:08:00 UTC",
        "2026-03-01 16:08:00.000000 GMT",
        "2026-03-01 16:08:00,000",
        "2026-03-01 17:08:00+01",
        "2026-03-01 17:08:00 +0100",
        "2026-03-01 17:08:00.000000001 +0100 CET",
        "2026-03-01T17:08:00+01:00[Europe/Paris]",
        "2026-03-01T16:08Z[UTC]",
        "2026-03-01 11:08:00 America/New_York",
        "1 Mar 2026 16:08:00",
        "01-MAR-2026 16:08:00",
        "1 March 2026, 16:08",
        "Sun, 01 Mar 2026 16:08:00 GMT",
        "Sun, 1 Mar 2026 11:08:00 -0500",
        "Sun Mar  1 16:08:00 2026",
        "Sun Mar 01 16:08:00 UTC 2026",
        "Sun Mar 01 16:08:00 +0000 2026",
        "Sun Mar 01 2026 17:08:00 GMT+0100 (Central European Standard Time)",
        "Mar 1, 2026, 4:08:00\u202fPM",
        "March 1, 2026 at 4:08pm",
        "01/Mar/2026:17:08:00 +0100",
    ],
)
def test_the_usual_forms_of_text(text):
    assert parse_time(text, USUAL_TEXT) == AFTERNOON


@pytest.mark.parametrize(
    "text",
    [
        "03/01/2026 16:08",
        "1 Mar 26",
        "Mar 2026",
        "16:08:00",
        "2026-03-01 10:08:00 CST",
        "2026-03-01 16:08:00 Mars/Olympus",
        "31 Feb 2026",
        "1 Mar 2026 16:08 PM",
        "1 Mrz 2026",
        "yesterday",
        "",
    ],
)
def test_text_with_no_single_meaning_is_refused(text):
    with pytest.raises(ValueError):
        parse_time(text, USUAL_TEXT)


@pytest.mark.parametrize(
    "number", [AFTERNOON // 1000, AFTERNOON / 1000, AFTERNOON, AFTERNOON * 1000, AFTERNOON * 10**6 + 999_999]
)
def test_the_size_of_an_epoch_time_gives_its_unit(number):
    unit = unit_by_size(number)
    assert parse_time(number, unit) == parse_time(str(number), unit) == AFTERNOON


def test_patterns_and_compact_dates():
    assert parse_time("01/03/2026 16.08", "%d/%m/%Y %H.%M") == AFTERNOON
    for digits in ("202603011608", "20260301160800"):
        assert parse_time(digits, compact_format(digits)) == AFTERNOON
    assert compact_format(str(AFTERNOON)) is compact_format(str(AFTERNOON // 1000)) is None


@pytest.mark.parametrize(
    ("value", "format"), [(1e300, "s"), (float("nan"), "ms"), (10**12, "s"), ("1", "%Y%Y")]
)
def test_what_is_out_of_range_is_a_value_error(value, format):
    with pytest.raises(ValueError):
        parse_time(value, format)
