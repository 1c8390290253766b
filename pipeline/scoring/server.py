"""The HTTP routes of a replica. openapi.json describes them.

One thread answers every request. Those that arrive together are scored as one batch, which costs little more
than one of them does. None waits for another to arrive.
"""

import asyncio
import hmac
import json
import logging
import signal
import sys
import time
from codecs import BOM_UTF8
from collections import deque
from contextlib import AsyncExitStack, suppress
from importlib.resources import files

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError, too_deep
from driftline.pipeline.scoring.connections import listening
from driftline.pipeline.scoring.metrics import ScoreMetrics
from driftline.pipeline.scoring.scorer import Scorer
from driftline.pipeline.scoring.sources import ModelKeeper
from driftline.schemas.formats.json import JsonSchema
from driftline.schemas.messages import PlainMessage, Rejection

log = logging.getLogger(__name__)

MAX_BYTES, MAX_RECORDS = 1 << 20, 1_000  # of one request
_JSON = "application/json"
BODY_SECONDS = 10.0  # from a request's headers to the end of its body
MAX_HELD_BYTES = 32 << 20  # of all the requests in hand
_SMALL_BYTES = 16 << 10  # a request of this size is taken whatever the others hold
_BYTES_A_RECORD = 256  # what a list's record costs beside its text

Answers = list[bytes | Rejection]


class _RefusedError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        self.status, self.cause = status, cause


class _Held:
    """The bytes that one request holds, as a part of those of all."""

    def __init__(self, every: "set[_Held]") -> None:
        self.size, self._every = 0, every

    def add(self, size: int, *, may_refuse: bool = True) -> None:
        self.size += size
        if self.size > _SMALL_BYTES:
            self._every.add(self)
            if may_refuse and sum(one.size for one in self._every) > MAX_HELD_BYTES:
                raise _RefusedError(503, "The replica has too many large requests in hand. Try again.")

    def release(self) -> None:
        self._every.discard(self)


class Replica:
    def __init__(self, keeper: ModelKeeper, scorer: Scorer, metrics: ScoreMetrics, token: str | None) -> None:
        self._keeper, self._scorer, self._metrics, self._token = keeper, scorer, metrics, token
        self._queue: deque[tuple[list[PlainMessage], asyncio.Future[Answers]]] = deque()
        self._large_requests: set[_Held] = set()

    def application(self) -> web.Application:
        application = web.Application()
        application.router.add_post("/predict", self._predict)
        for path, handler in {
            "/healthz": self._healthz,
            "/readyz": self._readyz,
            "/metrics": self._scrape,
            "/openapi.json": self._openapi,
        }.items():
            application.router.add_get(path, handler)
        return application

    async def _predict(self, request: web.Request) -> web.Response:
        started, status, held = time.perf_counter(), 500, _Held(self._large_requests)
        try:
            body = await self._answer(request, held)
            response, status = web.Response(body=body, content_type=_JSON), 200
            if len(body) > _SMALL_BYTES:  # it counts until the client has read it
                held.add(len(body), may_refuse=False)
                with suppress(ConnectionError):
                    await response.prepare(request)
                    await response.write_eof()
        except _RefusedError as refusal:
            status = refusal.status
            headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
            response = web.json_response({"error": refusal.cause}, status=status, headers=headers)
            if not request.content.is_eof():
                response.force_close()
        finally:
            held.release()
            self._metrics.count(status, time.perf_counter() - started)
        return response

    async def _answer(self, request: web.Request, held: _Held) -> bytes:
        if self._token is not None and not _bears(request, self._token):
            raise _RefusedError(
                401, "Send this replica's token, in the header 'Authorization: Bearer TOKEN'."
            )
        body = await _read_body(request, held)
        if self._keeper.models is None:
            raise _RefusedError(503, self._why_not_ready())
        is_list = body.removeprefix(BOM_UTF8).lstrip().startswith(b"[")
        key = request.query.get("key", "").encode(errors="replace") if request.query_string else None
        records, now = _split(body) if is_list else [body], int(time.time() * 1000)
        held.add(_BYTES_A_RECORD * len(records))
        answers = await self._score([PlainMessage(record, key, None, now) for record in records])
        predictions = []
        for place, answer in enumerate(answers):
            if isinstance(answer, Rejection):
                record = f"Record {place} of the list" if is_list else "The record"
                raise _RefusedError(400, f"{record} cannot be used: {answer.detail}.")
            predictions.append(answer)
        return b"[%b]" % b",".join(predictions) if is_list else predictions[0]

    def _score(self, messages: list[PlainMessage]) -> asyncio.Future[Answers]:
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._score_queue)
        self._queue.append((messages, answers := loop.create_future()))
        return answers

    def _score_queue(self) -> None:
        """One batch, of bounded size, so that probes are answered between batches."""
        queue, first, count = [], 0, 0
        while self._queue and count < MAX_RECORDS:
            if not (waiting := self._queue.popleft())[1].done():
                queue.append(waiting)
                count += len(waiting[0])
        if self._queue:
            asyncio.get_running_loop().call_soon(self._score_queue)
        try:
            if (models := self._keeper.models) is None:
                raise _RefusedError(503, self._why_not_ready())
            answers = self._scorer.score(models, [one for messages, _ in queue for one in messages])
        except Exception as error:
            for _, future in queue:
                future.set_exception(error)
            return
        for messages, future in queue:
            future.set_result(answers[first : first + len(messages)])
            first += len(messages)

    def _why_not_ready(self) -> str:
        return f"There is no model yet. {self._keeper.problem or 'None has been read from the models topic.'}"

    async def _healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        """A replica that has a model stays ready, however old that is: an old answer is better than none."""
        if (models := self._keeper.models) is None:
            return web.Response(status=503, text=f"{self._why_not_ready()}\n")
        problem = f" It is not up to date: {self._keeper.problem}" if self._keeper.problem else ""
        return web.Response(text=f"Ready. The model is {self._metrics.age(models):.0f} s old.{problem}\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        text = self._metrics.exposition(self._keeper.models, self._keeper.problem is not None)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _openapi(self, request: web.Request) -> web.Response:
        return web.Response(body=(files(__package__) / "openapi.json").read_bytes(), content_type=_JSON)


async def _read_body(request: web.Request, held: _Held) -> bytes:
    """Its bytes count as they come, and after any Content-Encoding is undone."""
    body = bytearray()
    try:
        async with asyncio.timeout(None if request.content.is_eof() else BODY_SECONDS):
            while chunk := await request.content.readany():
                if held.size + len(chunk) > MAX_BYTES:
                    raise _RefusedError(413, f"The request has more than {MAX_BYTES} bytes.")
                held.add(len(chunk))
                body += chunk
    except TimeoutError:
        raise _RefusedError(408, f"The body did not come within {BODY_SECONDS:.0f} seconds.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise _RefusedError(400, "The body is cut short, or does not fit its Content-Encoding.") from None
    return bytes(body)


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    sent, expected = (text.strip().encode(errors="surrogateescape") for text in (given, token))
    return scheme.lower() == "bearer" and hmac.compare_digest(sent, expected)


def _split(body: bytes) -> list[bytes]:
    """A JSON list's records, each as a message of the features topic would hold it."""
    try:
        records = JsonSchema().read(body, 0)
        if len(records) > MAX_RECORDS:
            raise _RefusedError(
                413, f"The list has {len(records)} records. Send at most {MAX_RECORDS} at a time."
            )
        return [json.dumps(record, ensure_ascii=False).encode() for record in records]
    except BadRecordError as error:
        raise _RefusedError(400, f"The list cannot be used: {error.detail}.") from None
    except RecursionError:
        raise _RefusedError(400, f"The list cannot be used: {too_deep().detail}.") from None


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would log a traceback for each malformed request, whose sender has been told already."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], web.RequestPayloadError | HttpProcessingError)
    )


async def serve(application: web.Application, host: str, port: int) -> None:
    """Answer until SIGTERM or Ctrl-C, and then finish the requests in hand."""
    sys.setswitchinterval(0.0005)  # so that the thread which loads a model cannot hold up requests
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        try:
            bound = await stack.enter_async_context(listening(application, host, port))
        except OSError as error:
            raise BadInputError(
                f"Cannot listen on {host}:{port}: {error}. Check --host and --port."
            ) from error
        log.info("Predictions are at http://%s:%d/predict", host, bound)
        await stopping.wait()
