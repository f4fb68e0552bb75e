"""A shop's side of a running worker: its producers, and its calls."""

import http.client
import json
import re
import time
from contextlib import closing

from tests.stream.topics import write


class Site:
    """A worker, reached over HTTP."""

    def __init__(self, willbuy, **changes):
        self.worker = willbuy.start("worker", "--port", 0, **changes)
        self.worker.wait_for("Dashboard: ")
        self.url, port = re.search(r"Dashboard: (.*:(\d+)/)", self.worker.output).groups()
        self.port = int(port)

    def ready(self):
        self.worker.wait_for("Ready")
        return self

    def ask(self, path, body=None, **headers):
        """Give the status and the answer, decoded if it is JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as link:
            link.request("GET" if body is None else "POST", path, body, headers)
            response = link.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, (json.loads if is_json else bytes.decode)(response.read())

    def get(self, path):
        status, answer = self.ask(path)
        return answer if status == 200 else None

    def problems(self):
        """Give the codes of the problems, as Prometheus sees them."""
        return set(re.findall(r'willbuy_problem\{code="(\w+)"\} 1', self.get("/metrics")))


def now():
    return int(time.time() * 1000)


def send(settings, topic, events):
    write(settings, topic, [json.dumps(event).encode() for event in events])


def clicks(session, count=3, item="214500001"):
    """Give a session's clicks on one item, up to a moment ago."""
    end = now()
    return [
        {"session": session, "ts": end - 1000 * (count - n), "item": item} for n in range(count)
    ]
