"""The API server's own record of what the collection asked for."""

import json
from typing import NamedTuple

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    # Logged before it is handled, a request is on disk by the time its caller has an answer.
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "None", "users": ["sandbox", "system:apiserver"]}, {"level": "Metadata"}],
}


class Request(NamedTuple):
    verb: str
    resource: str
    name: str
    uri: str


class Audit:
    """The requests made since this object was created, by anyone but the sandbox itself."""

    def __init__(self, path):
        self._path = path
        self._start = path.stat().st_size

    def requests(self):
        with self._path.open("rb") as log:
            log.seek(self._start)
            entries = [json.loads(line) for line in log if line.endswith(b"\n")]
        return [
            Request(entry["verb"], target.get("resource", ""), target.get("name", ""), entry["requestURI"])
            for entry in entries
            for target in [entry.get("objectRef", {})]
        ]

    def lists(self, resource):
        """The first page of each list."""
        pages = (request for request in self.requests() if (request.verb, request.resource) == ("list", resource))
        return [request for request in pages if "continue=" not in request.uri]

    def writes(self):
        """An access review is sent like a write, but is a question, and stores nothing."""
        sent = [request for request in self.requests() if request.verb not in ("get", "list", "watch")]
        return [request for request in sent if request.resource != "selfsubjectaccessreviews"]
