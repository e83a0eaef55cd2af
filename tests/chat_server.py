"""A stand-in for a language model's server, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.asked.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        server.answering.wait()
        choice = {"message": {"role": "assistant", "content": server.text}, "finish_reason": server.finish}
        with suppress(OSError):
            self.send_response(server.status)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(server.body or json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def chat_server():
    """Set `text`, `finish`, `status` or `body` to choose the answer; clear `answering` to make it hang."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.text, server.finish, server.status, server.body = "A host scanned another.", "stop", 200, None
        server.asked, server.answering = [], threading.Event()
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
