"""The browser tests' web site. It serves the workspace, and a few routes that a file cannot be."""

import http.server
import time
import urllib.parse


class Handler(http.server.SimpleHTTPRequestHandler):
    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path == "/account":
            user = self.headers.get("Cookie", "user=nobody").partition("=")[2]
            self.reply(f"<h1>Welcome, {user}</h1>")
        elif self.path == "/items":
            time.sleep(0.4)
            self.reply('["apple", "pear"]')
        elif self.path == "/report":
            self.reply("a,b\n", Content_Disposition="attachment; filename=report.csv")
        elif self.path == "/endless":
            self.reply("<h1>So far</h1><button onclick='this.append(1)'>Go</button>" + " " * 4096)
            time.sleep(2000)
        elif self.path == "/silent":
            time.sleep(2000)
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/upload":
            self.reply(f"<pre>{body}</pre>")
            return
        form = dict(urllib.parse.parse_qsl(body))
        if form.get("password") == "open sesame!":
            cookie = f"user={form['user']}-{form['plan']}-{form.get('remember')}"
            self.reply("", 303, Location="/account", Set_Cookie=cookie)
        else:
            self.reply("<p role=alert>Wrong password</p>", 401)

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
