"""A web server that runs inside a sandbox, on the port in its argument.

It answers with the request that it got, as JSON. A WebSocket gets its first message back.
"""

import base64
import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Upgrade"] == "websocket":
            self.echo_one_message()
        elif self.path == "/broken":
            self.wfile.write(b"not HTTP\r\n\r\n")
        elif self.path == "/silent":
            print("waiting", flush=True)
            self.rfile.read()
            print("the client has left", flush=True)
        else:
            self.describe_request()

    def do_POST(self):
        self.describe_request()

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + len(b"\r\n"))[:size]
        return body

    def describe_request(self):
        body = self.read_body().decode()
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        answer = json.dumps({"path": self.path, "headers": headers, "body": body}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(answer))
        self.send_header("Set-Cookie", "inside=1")
        self.send_header("Clear-Site-Data", '"cookies"')
        self.end_headers()
        self.wfile.write(answer)

    def echo_one_message(self):
        digest = hashlib.sha1(
            (self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()
        ).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()

        # A client's short frame has its kind, its length, a mask, and the masked text.
        kind, length = self.rfile.read(2)
        mask, text = self.rfile.read(4), self.rfile.read(length & 0x7F)
        unmasked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(text))
        self.wfile.write(bytes([kind, len(text)]) + unmasked)
        self.close_connection = True

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Echo)
print("listening", flush=True)
server.serve_forever()
