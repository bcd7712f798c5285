"""The API server's route to pods. It is an HTTP proxy on loopback that answers for them, and forwards nothing.

The API server refuses to reach a pod whose address is on loopback. So pods get theirs from 100::/64, which is reserved
for traffic that is to be discarded (RFC 6666), and the API server has this proxy in its environment.
"""

import ipaddress
import itertools
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..hardware import Fault
from . import exporter

TARGET = re.compile(r"/api/v1/namespaces/(?P<namespace>[^/]+)/pods/(?P<pod>[^/:]+):(?P<port>\d+)/proxy(?P<path>.*)")
_numbers = itertools.count(1)


def new_address():
    return str(ipaddress.IPv6Address("100::") + next(_numbers))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """The request line names the API server's own host, so only a header tells which pod is meant."""
        target = TARGET.match(self.headers.get("X-Forwarded-Uri", ""))
        pod = (target["namespace"], target["pod"]) if target and target["port"] == str(exporter.PORT) else None
        container = pod and next(filter(None, (self.server.find_container(*pod, c) for c in exporter.CONTAINERS)), None)
        is_listening = container and container.running
        if not is_listening or container.host.has(Fault.EXPORTER_UNREACHABLE):
            return  # with no answer, which the API server reports as 503
        status, text = (
            (200, exporter.metrics(container.machine)) if target["path"] == "/metrics" else (404, "not found\n")
        )
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


class PodNetwork(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.find_container = lambda namespace, pod, name: None  # until the simulator runs
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
