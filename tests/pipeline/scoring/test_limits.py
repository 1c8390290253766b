"""Who may ask a replica, and what clients that stall can cost it."""

import gzip
import json
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from driftline.models.files import save_models
from driftline.pipeline.cli.main import main
from driftline.pipeline.scoring import connections, server
from tests.pipeline.deploy.files import COMPOSE
from tests.pipeline.scoring.test_server import MESSAGES, serving, trained
from tests.support import eventually

UPLOAD = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n"


@pytest.mark.parametrize(
    ("flags", "variables", "refusal"),
    [
        ([], {}, None),
        (["--host", "127.0.0.2"], {}, None),
        (["--host", "0.0.0.0"], {}, "--no-token"),
        ([], {"DRIFTLINE_HOST": "0.0.0.0"}, "--no-token"),  # as in the image
        (["--host", "0.0.0.0", "--no-token"], {}, None),
        (["--host", "0.0.0.0"], COMPOSE["score"]["environment"], None),
        (["--host", "0.0.0.0"], {"DRIFTLINE_TOKEN": "t"}, None),
        ([], {"DRIFTLINE_TOKEN": ""}, "is empty"),
        (["--no-token"], {"DRIFTLINE_TOKEN": ""}, "is empty"),
        (["--token", " "], {}, "is empty"),
    ],
)
def test_off_loopback_it_needs_a_token_and_no_token_may_be_empty(
    tmp_path, monkeypatch, flags, variables, refusal
):
    started = []

    async def only_note(application, host, port):
        started.append(host)

    monkeypatch.setattr(server, "serve", only_note)
    save_models(tmp_path / "model", [trained(20)])
    result = CliRunner().invoke(
        main, ["score", "--load-model", str(tmp_path / "model"), *flags], env=variables
    )
    assert (result.exit_code, len(started)) == ((2, 0) if refusal else (0, 1)), result.output
    assert (refusal or "") in result.output


def connect(stack, client, data):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.port), 90))
    connection.sendall(data)
    return connection


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(65_536):
            received += chunk
    return received


def test_a_client_that_stalls_at_any_point_is_closed(tmp_path, monkeypatch):
    with serving(tmp_path / "model") as client, ExitStack() as stack:
        monkeypatch.setattr(server, "BODY_SECONDS", 0.1)
        assert connect(stack, client, UPLOAD + b"{").recv(100).startswith(b"HTTP/1.1 408")
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
        idle = connect(stack, client, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        assert until_closed(idle).endswith(b"ok\n")
        monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.1)
        stalled = [connect(stack, client, data) for data in (b"", b"POST /pre")]
        assert list(map(until_closed, stalled)) == [b"", b""]


def test_over_the_limit_the_connection_that_is_longest_without_an_answer_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 600)
    with serving(tmp_path / "model") as client, ExitStack() as stack:
        working, stalled = HTTPConnection("127.0.0.1", client.port, timeout=90), []
        stack.callback(working.close)
        for _ in range(30):
            working.request("POST", "/predict", json.dumps(MESSAGES[0]))
            assert json.load(working.getresponse())["id"] == "r0"
            stalled.append(connect(stack, client, b"POST /pre"))
        assert [until_closed(one) for one in stalled[:22]] == [b""] * 22
        assert client.is_ready()


def test_stalled_uploads_hold_bounded_bytes_and_do_not_stop_small_requests(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_HELD_BYTES", 250_000)
    monkeypatch.setattr(server, "BODY_SECONDS", 600)
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 600)
    large = json.dumps(MESSAGES[0]).encode() + b" " * 200_000
    with serving(tmp_path / "model") as client:
        with ExitStack() as stack:
            connect(stack, client, UPLOAD + b" " * 100_000)
            eventually(
                lambda: client.call("/predict", gzip.compress(large), {"Content-Encoding": "gzip"})[0] == 503
            )
            assert client.predict(MESSAGES[0])["id"] == "r0"
        eventually(lambda: client.call("/predict", large)[0] == 200)


def test_lists_that_fill_several_batches_each_get_their_own_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_RECORDS", 200)
    with serving(tmp_path / "model") as client, ExitStack() as stack:
        callers = [HTTPConnection("127.0.0.1", client.port, timeout=90) for _ in range(4)]
        for number, caller in enumerate(callers):
            stack.callback(caller.close)
            caller.request("POST", "/predict", json.dumps(MESSAGES[number::4]))
        for number, caller in enumerate(callers):
            assert [one["id"] for one in json.load(caller.getresponse())] == [
                one["id"] for one in MESSAGES[number::4]
            ]
