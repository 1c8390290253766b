import click
from click.testing import CliRunner

from driftline.pipeline.cli.options.common import Command, bundle, section
from driftline.pipeline.cli.options.config_file import config_option


@click.command(cls=Command)
@click.option("--loud", is_flag=True)
@bundle(
    "box",
    dict,
    config_option,
    click.option("--width", default=1),
    section("Looks", click.option("--box", type=click.Choice(["json", "avro"]))),
    title="Size",
)
@section("Size", click.option("--weight", default=3))
def pack(loud, box, weight):
    click.echo((loud, sorted(box.items()), weight))


def test_a_bundle_passes_its_options_as_one_argument_and_a_section_leaves_them_apart():
    result = CliRunner().invoke(pack, ["--width", "2", "--box", "avro"])
    assert result.output == "(False, [('box', 'avro'), ('width', 2)], 3)\n"


def test_help_groups_options_by_title_with_the_untitled_last():
    lines = CliRunner().invoke(pack, ["--help"]).output.splitlines()[1:]
    listed = [line.split()[0] for line in lines if line[:3].strip()]
    assert " ".join(listed) == "Size: --config --width --weight Looks: --box Other --loud --help"


def test_choices_ignore_case_in_a_config_file_and_in_a_variable(tmp_path):
    (tmp_path / "a.toml").write_text('box = "JSON"')
    assert "'json'" in CliRunner().invoke(pack, ["--config", tmp_path / "a.toml"]).output
    assert "'avro'" in CliRunner().invoke(pack, env={"DRIFTLINE_BOX": "Avro"}).output
