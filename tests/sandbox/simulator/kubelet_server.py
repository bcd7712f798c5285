"""The kubelet's HTTPS endpoint, to which the API server forwards requests for logs and exec."""

import base64
import hashlib
import json
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from . import mig_parted, nvidia_smi

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
STDOUT, STDERR, STATUS = 1, 2, 3


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # as in Go; otherwise each body would wait 40 ms for its headers' acknowledgement

    def do_GET(self):
        url = urlsplit(self.path)
        action, namespace, pod, name = url.path.strip("/").split("/")
        container = self.server.find_container(namespace, pod, name)
        if container is None or container.lines is None:
            self._reply(400, f'container "{name}" in pod "{pod}" is waiting to start: PodInitializing')
        elif action == "containerLogs":
            self._logs(container, parse_qs(url.query))
        elif container.running:
            self._exec(container, parse_qs(url.query)["command"])
        else:
            self._reply(404, f'container not found ("{name}")')

    def log_message(self, *args):
        pass

    def _reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def _logs(self, container, query):
        lines = container.previous_lines if query.get("previous") == ["true"] else container.lines
        if lines is None:
            self._reply(400, f'previous terminated container "{container.spec["name"]}" not found')
        else:
            stamped = query.get("timestamps") == ["true"]
            tail = int(query.get("tailLines", [len(lines)])[0])
            text = "".join(f"{at} " * stamped + f"{line}\n" for at, line in lines[-tail:])
            self._reply(200, text[: int(query.get("limitBytes", [len(text)])[0])])

    def _exec(self, container, command):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", self.headers["Sec-WebSocket-Protocol"].split(",")[0].strip())
        self.end_headers()
        errors = STDERR
        if command[0] == "nvidia-smi" and container.spec["name"] == "nvidia-driver-ctr":
            errors = STDOUT
            with self.server.between_steps:
                code, output = nvidia_smi.command_line(container.host, command[1:])
        elif command[0] == "nvidia-mig-parted" and container.spec["name"] == "nvidia-mig-manager":
            code, output = mig_parted.command_line(container, command[1:])
        else:
            code, output = 127, f'exec: "{command[0]}": executable file not found in $PATH'
        causes = [{"reason": "ExitCode", "message": str(code)}]
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        self._frame(errors if code else STDOUT, f"{output}\n")
        self._frame(STATUS, json.dumps(failure if code else {"status": "Success"}))
        self.wfile.write(b"\x88\x02" + struct.pack("!H", 1000))
        self.close_connection = True

    def _frame(self, channel, text):
        payload = bytes([channel]) + text.encode()
        length = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + struct.pack("!H", len(payload))
        self.wfile.write(b"\x82" + length + payload)


def serve(authority, find_container, between_steps):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.find_container, server.between_steps = find_container, between_steps
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("kubelet"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
