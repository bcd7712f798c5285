"""Loopback servers that stand between the client and the real API server, and make the network worse."""

import contextlib
import select
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.handle_error = lambda *args: None  # clients hang up on purpose here
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def tunnel(port, seen):
    """An HTTP proxy that connects to the API server and nowhere else, and notes each request's headers."""

    class Tunnel(Quiet):
        def do_CONNECT(self):
            seen.append(self.headers)
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                self.send_response(200)
                self.end_headers()
                other = {self.connection: upstream, upstream: self.connection}
                while ready := select.select(list(other), [], [], 30)[0]:
                    if not (data := ready[0].recv(65536)):
                        break
                    other[ready[0]].sendall(data)
            self.close_connection = True

    return serving(Tunnel)


def unreliable(control_plane, fault, retry_after=0):
    """`fault(method, path)` gives None, a status to answer with, "reset", or "lost": a reset after the work."""
    pool = urllib3.PoolManager(ca_certs=str(control_plane.authority.certificate), maxsize=32, retries=False)

    class Unreliable(Quiet):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            trouble = fault(self.command, self.path)
            if isinstance(trouble, int):
                self.send_response(trouble)
                self.send_header("Retry-After", str(retry_after))
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            if trouble != "reset":
                headers = {name: self.headers[name] for name in ("Authorization", "Content-Type", "Accept")}
                url = control_plane.url + self.path
                answer = pool.urlopen(self.command, url, body=body, headers=headers, preload_content=False)
            if trouble:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.close_connection = True
                return
            self.send_response(answer.status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in answer.stream(None):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST = do_PATCH = do_DELETE = relay

    return serving(Unreliable)
