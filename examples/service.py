"""A web service that answers by key, beside a consumer that counts lines from standard input.

    tail -F app.log | python examples/service.py app.kr 8000
    curl 'http://127.0.0.1:8000/?key=disk+full&label=ERROR'

A line's first word is its label. The last 30 days are kept.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import keyratio

store = keyratio.open(sys.argv[1], "c")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = dict(parse_qsl(urlsplit(self.path).query))
        try:
            [(key, ratio, counts)] = store.lookup(
                [asked.get("key", "")], asked.get("label", ""), during=asked.get("during")
            )
            status, answer = 200, {"key": key, "ratio": ratio, **counts._asdict()}
        except keyratio.UnknownLabelError:
            status, answer = 404, {"error": "no such label"}
        except keyratio.UsageError:
            status, answer = 400, {"error": "give a key of two tokens, a label, and perhaps a period"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


with store, ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    threading.Thread(target=server.serve_forever).start()
    try:
        store.add_files("-", pattern=r"^(?P<label>\w+) (?P<text>.*)", per="day", keep=30, interval=0.2, skip_bad=True)
    finally:
        server.shutdown()
