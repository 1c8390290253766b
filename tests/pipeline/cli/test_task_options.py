import click
import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.options.learner import learner_options
from driftline.pipeline.cli.options.task import task_options
from driftline.pipeline.core.choice import LearnerChoice

MARCH_1 = 1_772_323_200_000


def parse(*arguments):
    given = {}
    command = click.command()(learner_options(task_options(lambda **values: given.update(values))))
    return CliRunner().invoke(command, arguments), given


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0..5", (0, 5)),
        (f"2026-03-01T01:00:00+01:00..{MARCH_1 + 7}", (MARCH_1, MARCH_1 + 7)),
        ("2026-03-01T00:00:00.250Z..2026-03-01T00:00:01", (MARCH_1 + 250, MARCH_1 + 1_000)),
        ("2026-03-01..2026-03-01", (MARCH_1, MARCH_1 + 86_399_999)),
    ],
)
def test_a_range_of_times(text, expected):
    result, given = parse("--ignore-labels", text)
    assert (given["join"].ignore_labels, result.output) == ((expected,), "")


def test_seconds_in_place_of_milliseconds_give_a_warning():
    assert "a time in 1970" in parse("--ignore-labels", "1767225602..1767225603")[0].stderr


def test_a_challenger_has_its_own_seed_and_settings():
    _, given = parse("--challenger", "a=sgd,seed=3,rate=0.1", "--challenger", "b=adl")
    assert given["learner"].challengers == {
        "a": LearnerChoice("sgd", 3, {"rate": "0.1"}),
        "b": LearnerChoice("adl"),
    }


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--ignore-labels", "2026-03-01", "is not FROM..TO"),
        ("--ignore-labels", "9..5", "ends before it begins"),
        ("--ignore-labels", "monday..5", "is not a time"),
        ("--threshold", "nan", "from 0 to 1"),
        ("--flag-rate", "0", "above 0"),
        ("--challenger", "sgd", "is not like"),
        ("--challenger", "initial=sgd", "another model is called"),
        ("--challenger", "a=sgd,rate", "is not KEY=VALUE"),
        ("--challenger", "a=forest", "'forest' is not one of"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(flag, value, cause):
    result, _ = parse(flag, value)
    assert result.exit_code == 2 and cause in result.stderr
