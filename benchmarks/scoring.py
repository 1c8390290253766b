"""`driftline score` under wrk, beside an empty handler on the same server."""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, ratio
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings

SECONDS, CONNECTIONS = 5, 8

EMPTY_HANDLER = """if True:
    import sys
    from aiohttp import web
    async def answer(request):
        await request.read()
        return web.Response(body=b"{}", content_type="application/json")
    application = web.Application()
    application.router.add_route("*", "/{path}", answer)
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[-1]), access_log=None, print=None)
"""

SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do table.insert(requests, wrk.format("POST", nil, nil, body)) end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("RESULT %d %d %d %d", summary.requests, summary.duration, latency:percentile(99), failed))
end
"""


def scoring(bench: Workspace) -> None:
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk: apt install wrk.")
    model, bodies = bench.folder / "score.model", bench.folder / "bodies"
    Process([*DRIFTLINE, "evaluate", "electricity", "--save-model", model]).wait()
    arrivals = open_arrivals(SourceSettings("electricity", limit=1_000))
    records = [dict(record) for arrival in arrivals for record in arrival.records()]
    bodies.write_text(
        "\n".join(json.dumps({"id": f"r{row}", "features": one}) for row, one in enumerate(records))
    )
    score, load = [*DRIFTLINE, "score", "--load-model", model], partial(_load, bodies)
    medians = compare(
        {
            "empty handler": lambda: load([sys.executable, "-c", EMPTY_HANDLER]),
            "score": lambda: load(score),
            "score, one connection": lambda: load(score, connections=1),
            "score, a swap a second": lambda: load(score, swapped=model),
            "score --reasons 3": lambda: load([*score, "--reasons", 3]),
        }
    )
    ratio(medians, "requests a second", "score", "empty handler")


def _load(
    bodies: Path, command: Sequence[object], connections: int = CONNECTIONS, swapped: Path | None = None
) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server, address = Process([*command, "--port", port]), f"http://127.0.0.1:{port}"
    (script := bodies.with_name("post.lua")).write_text(SCRIPT)
    try:
        _await_answer(server, address, bodies.read_bytes().partition(b"\n")[0])
        for second in range(SECONDS if swapped else 0):
            threading.Timer(second + 0.5, Path.touch, [swapped]).start()  # a newer file is loaded again
        before = _cpu_seconds(server)
        wrk = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{SECONDS}s",
            "-s",
            script,
            f"{address}/predict",
            "--",
            bodies,
        ]
        output = subprocess.run(list(map(str, wrk)), capture_output=True, text=True, check=True).stdout
        used = _cpu_seconds(server) - before
    finally:
        server.popen.terminate()
        server.wait()
    requests, microseconds, p99, failed = map(int, re.findall(r"RESULT (.*)", output)[0].split())
    return {
        "requests a second": requests / microseconds * 1e6,
        "p99 ms": p99 / 1_000,
        "CPU µs a request": used / requests * 1e6,
        "failed": failed,
    }


def _await_answer(server: Process, address: str, body: bytes) -> None:
    while server.popen.poll() is None:
        with suppress(OSError), urlopen(f"{address}/predict", body):
            return
        time.sleep(0.1)


def _cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100
