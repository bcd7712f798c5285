"""A relay to the API server that holds every byte back, as a long wire does."""

import contextlib
import json
import queue
import socket
import socketserver
import threading
import time


def _pass_on(source, target, delay):
    in_flight = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    delivery = threading.Thread(target=deliver, daemon=True)
    delivery.start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            in_flight.put((time.monotonic() + delay, data))
    in_flight.put(None)
    delivery.join()


@contextlib.contextmanager
def distant_kubeconfig(sandbox, round_trip):
    plane = sandbox.control_plane

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(round_trip)  # TCP's own handshake
            with socket.create_connection(("127.0.0.1", plane.port)) as upstream:
                for end in (self.request, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_pass_on, args=(self.request, upstream, round_trip / 2), daemon=True).start()
                _pass_on(upstream, self.request, round_trip / 2)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kubeconfig = plane.kubeconfig("ansible")
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{server.server_address[1]}"
        path = sandbox.folder / "distant.kubeconfig"
        path.write_text(json.dumps(kubeconfig))
        try:
            yield path
        finally:
            server.shutdown()
