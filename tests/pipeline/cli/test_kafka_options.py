import click
import pytest
from click.testing import CliRunner

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.main import main
from driftline.pipeline.cli.options.kafka import kafka_options
from driftline.pipeline.cli.options.mapping import mapping_options
from driftline.schemas.mapping import FieldMapping


@click.command()
@click.option("--join-window", "window", default="24h")
@kafka_options
@mapping_options
@click.option("--set", "settings", multiple=True)
@click.option("--default-label")
def command(**given):
    return given


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, toml="", command=command, **variables):
        (tmp_path / "driftline.toml").write_text(toml, encoding="utf-8-sig")
        variables = {
            f"DRIFTLINE_{name}": value for name, value in {"CONFIG": "driftline.toml", **variables}.items()
        }
        return (
            CliRunner()
            .invoke(command, flags, env=variables, standalone_mode=False, catch_exceptions=False)
            .return_value
        )

    return run


def test_defaults(run):
    given = run(CONFIG=None)
    kafka = given["kafka"]
    assert (kafka.bootstrap_servers, kafka.format, kafka.properties) == ("localhost:9092", "avro", {})
    assert (kafka.topics().dead_letters, kafka.topics().create) == ("driftline.dead-letters", True)
    assert given["mapping"] == FieldMapping()


def test_flags_win_over_variables_and_variables_over_the_file(run):
    toml = 'join_window = "file"'
    assert run(toml=toml)["window"] == "file"
    assert run(toml=toml, JOIN_WINDOW="variable")["window"] == "variable"
    assert run("--join-window=flag", toml=toml, JOIN_WINDOW="variable")["window"] == "flag"


def test_toml_values_arrive_as_if_typed(run):
    given = run(
        toml="""
        bootstrap-servers = ["a:1", "b:2"]
        no-create-topics = true
        dead_letters-topic = "bad"
        default-label = false
        include = "amount"
        exclude = ["a b", "c"]
        [set]
        rate = 0.5
        """
    )
    topics = given["kafka"].topics()
    assert (given["kafka"].bootstrap_servers, topics.create, topics.dead_letters) == ("a:1,b:2", False, "bad")
    assert given["mapping"] == FieldMapping(include=("amount",), exclude=("a b", "c"))
    assert (given["default_label"], given["settings"]) == ("false", ("rate=0.5",))


def test_client_settings_are_merged_key_by_key(run, tmp_path):
    lines = "# note\r\n\r\nbootstrap.servers=theirs:9092\r\n" + "".join(f"{k} = a=\\#\r\n" for k in "abcd")
    (tmp_path / "client.properties").write_text(lines)
    sources = {
        "toml": '[kafka]\nb = true\nc = 2\nd = 2\nsasl.username = "u"\n"client.id" = "i"\n[registry]\ntimeout = 9',
        "KAFKA_PROPERTIES": "client.properties",
        "KAFKA_C": "3",
        "KAFKA_D": "3",
        "KAFKA_LOG__LEVEL": "1",
        "KAFKA_SASL_PASSWORD": "hunter 2",
        "KAFKA_PORT_9092_TCP": "Kubernetes sets this",
        "KAFKA_SERVICE_HOST": "and this",
        "REGISTRY_BASIC_AUTH_USER_INFO": "me:hunter",
    }
    merged = {"a": "a=\\#", "b": "true", "c": "3", "d": "3", "log_level": "1"}
    merged |= {"sasl.username": "u", "client.id": "i", "sasl.password": "hunter 2"}
    assert run(**sources)["kafka"].properties == merged
    kafka = run("-Xd=4", "--schema-registry-url=http://me:hunter@host", **sources)["kafka"]
    assert (kafka.properties, kafka.bootstrap_servers) == (merged | {"d": "4"}, "theirs:9092")
    assert kafka.registry == {
        "url": "http://me:hunter@host",
        "timeout": "9",
        "basic.auth.user.info": "me:hunter",
    }
    assert "hunter" not in repr(kafka)
    assert run("--bootstrap-servers=mine:1", **sources)["kafka"].bootstrap_servers == "mine:1"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('join-windw = "1h"', "no setting 'join-windw'. The nearest is 'join-window'"),
        ("stream = hunter2", "not valid TOML.*line 1"),
        ('stream = ["a", "b"]', "stream takes one value"),
        ("[stream]\na = 1", "stream takes one value"),
        ('kafka = ["hunter2"]', "--kafka, value 1: write it as KEY=VALUE"),
    ],
)
def test_a_wrong_file_is_explained_without_its_values(run, toml, message):
    with pytest.raises(BadInputError, match=message) as caught:
        run(toml=toml)
    assert "hunter2" not in str(caught.value)


def test_one_file_serves_every_command_and_help_shows_no_secret(tmp_path):
    path = tmp_path / "driftline.toml"
    path.write_text(
        'metrics-port = 1\nschema-registry-url = "http://me:hunter2@host"\nkafka.sasl.password = "hunter2"'
    )
    for name in ("tail", "reset", "model export", "serve"):
        result = CliRunner().invoke(main, [*name.split(), "--config", path, "--help"])
        assert result.exit_code == 0 and "hunter2" not in result.output
    path.write_text("metric-port = 1")
    assert (
        "The nearest is 'metrics-port'"
        in CliRunner().invoke(main, ["tail", "events", "--config", path]).stderr
    )
