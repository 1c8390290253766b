import click
import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.datasets.settings import SourceSettings


def parsed(arguments, **defaults):
    @click.command()
    @source_options(**defaults)
    @click.option("--other", default=1)
    def command(source, other):
        return source

    return CliRunner().invoke(command, arguments, standalone_mode=False, catch_exceptions=False).return_value


def test_the_flags_defaults_are_the_settings_defaults():
    assert parsed("sea") == SourceSettings("sea")


def test_flags_reach_the_settings():
    assert parsed(
        "a.txt --limit 5 --no-header --delimiter tab --drop-column a --drop-column 2"
    ) == SourceSettings("a.txt", limit=5, header=False, delimiter="\t", drop_columns=("a", "2"))


def test_a_commands_own_delay_gives_way_to_label_times():
    defaults = {"default_source": "recurring", "default_label_delay": 200}
    assert parsed("", **defaults) == SourceSettings("recurring", label_delay=200)
    assert parsed("a.csv --time-column t --label-time-column u", **defaults).label_delay == 0


@pytest.mark.parametrize("arguments", ["", "sea --limit 0", "sea --label-delay -1", "a --delimiter ab"])
def test_wrong_use(arguments):
    with pytest.raises(click.UsageError):
        parsed(arguments)
