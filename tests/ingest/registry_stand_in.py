"""A stand-in for a schema registry: the few calls of Confluent's REST API that are needed here."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGIN = {"schema_registry_username": "ann", "schema_registry_password": "se:same"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.schemas.append(schema)
        self.server.subjects[self.path.split("/")[2]] = len(self.server.schemas)
        self.answer(200, {"id": len(self.server.schemas)})

    def do_GET(self):
        kind, name = re.match(r"/(?:schemas/)?(\w+)/([^/?]+)", self.path).groups()
        number = int(name) if kind == "ids" else self.server.subjects.get(name, 0)
        if self.server.is_down:
            self.answer(503, {})
        elif 0 < number <= len(self.server.schemas):
            self.answer(200, self.server.schemas[number - 1] | {"id": number, "version": 1})
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'ann:se:same').decode()}":
            status, body = 401, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.schemas, server.subjects, server.is_down = [], {}, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
