"""A proxy on loopback that answers for every host itself, and tiny packages for it to serve."""

import base64
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
import urllib.parse
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANY_HOST = "*"


def openssl(folder, command):
    arguments = ["/usr/bin/openssl", *command.split()]
    return subprocess.run(arguments, cwd=folder, check=True, capture_output=True).stdout


def base64_text(data):
    return base64.b64encode(data).decode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        host, port = self.path.rsplit(":", 1)
        self.close_connection = True
        if port == "80":
            Handler(self.connection, self.client_address, self.server)
            return
        with self.server.tls_for(host).wrap_socket(self.connection, server_side=True) as secured:
            Handler(secured, self.client_address, self.server)

    def do_GET(self):
        host = self.headers["Host"].split(":")[0]
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        status, headers, body = self.server.answer(host, path, self.headers["Authorization"])
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class MockInternet(ThreadingHTTPServer):
    """`roots` is the file that a client must trust, and `requests` lists (host, path, login)."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.roots = folder / "roots.pem"
        self.replies = {}
        self.logins = {}
        self.requests = []
        self.contexts = {}
        self.lock = threading.Lock()
        self.new_certificate("roots", "-addext keyUsage=keyCertSign")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Ignores a connection that a client drops, which the gateway does to a spare one."""

    def new_certificate(self, name, options):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        openssl(self.folder, f"req -x509 {key} -out {name}.pem -subj /CN={name} {options}")

    def tls_for(self, host):
        with self.lock:
            if host not in self.contexts:
                self.new_certificate(
                    host,
                    f"-CA roots.pem -CAkey roots.key -addext subjectAltName=DNS:{host} "
                    "-addext basicConstraints=CA:FALSE",
                )
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.folder / f"{host}.pem", self.folder / f"{host}.key")
                self.contexts[host] = context
            return self.contexts[host]

    def answer(self, host, path, login):
        self.requests.append((host, path, login))
        if self.logins.get(host, login) != login:
            return 401, {"WWW-Authenticate": 'Basic realm="mock"'}, b""
        for key in (host, path), (ANY_HOST, path):
            if key in self.replies:
                return self.replies[key]
        return 404, {}, b""

    def hosts_asked_for(self, text):
        """The hosts that were asked for a path with `text` in it."""
        return {host for host, path, _ in self.requests if text in path}

    def serve(self, url, body, content_type="application/octet-stream"):
        body = body.encode() if isinstance(body, str) else body
        parts = urllib.parse.urlsplit(url)
        self.replies[parts.hostname, parts.path] = 200, {"Content-Type": content_type}, body

    def redirect(self, url, location):
        parts = urllib.parse.urlsplit(url)
        self.replies[parts.hostname, parts.path] = 302, {"Location": location}, b""

    def add_wheel(self, index, name, downloads):
        """Adds a wheel with one module, whose `NAME` is the package's name."""
        info = f"{name}-1.0.dist-info"
        wheel = zip_of(
            {
                f"{name}.py": f"NAME = {name!r}",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/RECORD": "",
            }
        )
        file = f"{name}-1.0-py3-none-any.whl"
        self.serve(f"{downloads}/{file}", wheel)
        target = f"{downloads}/{file}#sha256={hashlib.sha256(wheel).hexdigest()}"
        link = f'<a href="{target}" data-upload-time="2020-01-01T00:00:00Z">{file}</a>'
        self.serve(f"{index}/{name}/", link, "text/html")

    def add_tarball(self, registry, name, downloads=None):
        """Adds an npm package that exports its own name."""
        manifest = {"name": name, "version": "1.0.0"}
        tarball = tar_of(
            {"package.json": json.dumps(manifest), "index.js": f"module.exports = {name!r}"}
        )
        url = f"{downloads or registry}/{name}/-/{name.split('/')[-1]}-1.0.0.tgz"
        self.serve(url, tarball)
        dist = {
            "tarball": url,
            "shasum": hashlib.sha1(tarball).hexdigest(),
            "integrity": f"sha512-{base64_text(hashlib.sha512(tarball).digest())}",
        }
        package = {
            "name": name,
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": {**manifest, "dist": dist}},
            "time": {"1.0.0": "2020-01-01T00:00:00.000Z", "modified": "2020-01-01T00:00:00.000Z"},
        }
        self.serve(f"{registry}/{name}", json.dumps(package), "application/json")

    def add_go_module(self, proxy, module, comment=""):
        """Adds a Go module, and returns its lines of `go.sum`."""
        go_mod = f"module {module} // {comment}\n"
        files = {"go.mod": go_mod, "a.go": f'package a\nconst Name = "{module}"\n'}
        files = {f"{module}@v1.0.0/{name}": text for name, text in files.items()}
        self.serve(f"{proxy}/{module}/@v/list", "v1.0.0\n")
        self.serve(f"{proxy}/{module}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
        self.serve(f"{proxy}/{module}/@v/v1.0.0.mod", go_mod)
        self.serve(f"{proxy}/{module}/@v/v1.0.0.zip", zip_of(files))
        return (
            f"{module} v1.0.0 {go_hash(files)}\n"
            f"{module} v1.0.0/go.mod {go_hash({'go.mod': go_mod})}\n"
        )

    def add_checksum_database(self, name, module, record):
        """Adds a signed database of one record at the host `name`, and returns its `GOSUMDB`."""
        openssl(self.folder, "genpkey -algorithm ed25519 -out sum.key")
        key = b"\x01" + openssl(self.folder, "pkey -in sum.key -pubout -outform DER")[-32:]
        key_id = hashlib.sha256(f"{name}\n".encode() + key).digest()[:4]

        root = hashlib.sha256(b"\x00" + record.encode()).digest()
        tree = f"go.sum database tree\n1\n{base64_text(root)}\n"
        (self.folder / "tree").write_text(tree)
        signature = openssl(self.folder, "pkeyutl -sign -rawin -inkey sum.key -in tree")
        note = f"{tree}\n\N{EM DASH} {name} {base64_text(key_id + signature)}\n"
        self.serve(f"https://{name}/lookup/{module}@v1.0.0", f"0\n{record}\n{note}")
        self.serve(f"https://{name}/tile/8/0/000.p/1", root)
        return f"{name}+{key_id.hex()}+{base64_text(key)}"

    def add_pom(self, repository, name, description=""):
        """Adds the artifact `test:NAME:1`, which is only a POM."""
        pom = (
            "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
            f"<artifactId>{name}</artifactId><version>1</version><packaging>pom</packaging>"
            f"<description>{description}</description></project>"
        )
        url = f"{repository}/test/{name}/1/{name}-1.pom"
        self.serve(url, pom)
        self.serve(f"{url}.sha1", hashlib.sha1(pom.encode()).hexdigest())


def zip_of(files):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return output.getvalue()


def tar_of(files):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return output.getvalue()


def go_hash(files):
    lines = [f"{hashlib.sha256(files[n].encode()).hexdigest()}  {n}\n" for n in sorted(files)]
    return "h1:" + base64_text(hashlib.sha256("".join(lines).encode()).digest())
