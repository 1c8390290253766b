"""A replica in this process, and a client for one."""

import asyncio
import json
import threading
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from driftline.pipeline.scoring.connections import listening
from driftline.pipeline.scoring.metrics import ScoreMetrics
from driftline.pipeline.scoring.scorer import Scorer, ScoreSettings
from driftline.pipeline.scoring.server import Replica
from driftline.pipeline.scoring.sources import ModelKeeper
from driftline.schemas.mapping import FieldMapping


class Client:
    def __init__(self, port):
        self.port, self._opener = port, build_opener(ProxyHandler({}))

    def call(self, path, body=None, headers=None):
        """The status and the text."""
        request = Request(f"http://127.0.0.1:{self.port}{path}", body, headers or {})
        try:
            response = self._opener.open(request, timeout=120)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def predict(self, records, query="", **headers):
        status, text = self.call(f"/predict{query}", json.dumps(records).encode(), headers)
        assert status == 200, text
        return json.loads(text)

    def metric(self, name):
        lines = self.call("/metrics")[1].splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"driftline_score_{name}"))

    def is_ready(self):
        try:
            return self.call("/readyz")[0] == 200
        except OSError:
            return False


@contextmanager
def replica(source, token=None, mapping=None, **settings):
    keeper, loop = ModelKeeper(source), asyncio.new_event_loop()
    scorer = Scorer(ScoreSettings(mapping or FieldMapping(), **settings))
    server = listening(Replica(keeper, scorer, ScoreMetrics("s"), token).application(), "127.0.0.1", 0)
    port = loop.run_until_complete(server.__aenter__())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        with keeper.following():
            yield Client(port)
    finally:
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
