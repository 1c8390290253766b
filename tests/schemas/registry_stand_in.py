"""A stand-in for Confluent Schema Registry's REST API on loopback, which can be made to fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID


class RegistryStandIn(ThreadingHTTPServer):
    """Set `status` to fail every request, or `authorization` to demand that header.

    `linked` gives a subject that is in another context the schemas of that context, whose ids start again.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.requests = [], {}, 0
        self.status = self.authorization = None
        self.read_only, self.linked = False, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body, subject):
        match path:
            case ["schemas", "ids", number] if subject in self.linked:
                return 200, self.linked[subject][int(number) - 1]
            case ["schemas", "guids", guid]:
                return self.answer(["schemas", "ids", UUID(guid).int], body, None)
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["schemas", "ids", _]:
                return _error(40403)
            case ["subjects", subject, "versions"]:
                if self.read_only:
                    return _error(40301)
                self.schemas += [body] * (body not in self.schemas)
                versions = self.subjects.setdefault(subject, [])
                versions += [body] * (body not in versions)
                return self._version(subject, body)
            case ["subjects", subject, "versions", version]:
                return self._version(subject, self.subjects[subject][int(version) - 1])
            case ["subjects", subject]:
                return (
                    self._version(subject, body) if body in self.subjects.get(subject, []) else _error(40401)
                )
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _version(self, subject, body):
        number, version = self.schemas.index(body) + 1, self.subjects[subject].index(body) + 1
        return 200, {
            **body,
            "subject": subject,
            "id": number,
            "guid": str(UUID(int=number)),
            "version": version,
        }


def _error(code):
    return code // 100, {"error_code": code, "message": "No"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if server.status or self.headers.get("Authorization") != server.authorization:
            status, answer = _error((server.status or 401) * 100 + 1)
        else:
            url = urlsplit(self.path)
            (subject,) = parse_qs(url.query).get("subject", [None])
            status, answer = server.answer([unquote(part) for part in url.path.split("/")[1:]], body, subject)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
