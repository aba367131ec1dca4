"""One model and one dataset behind the hub's protocol, on loopback, with faults on demand."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "a" * 40


@contextmanager
def mock_hub(folder, faults):
    """Serves `folder` as any repository. Each download of a large file takes the next fault."""
    files = {path.name: path.read_bytes() for path in folder.iterdir()}

    def entry(name):
        size, large = len(files[name]), name.endswith((".safetensors", ".parquet"))
        lfs = {"oid": hashlib.sha256(files[name]).hexdigest(), "size": size, "pointerSize": 130}
        blob = hashlib.sha1(b"blob %d\0%s" % (size, files[name])).hexdigest()
        about = {"type": "file", "path": name, "size": size, "oid": blob}
        return about | ({"lfs": lfs} if large else {})

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send(self, status, body=b"", length=None, **headers):
            self.send_response(status)
            headers |= {"Content-Length": length or len(body), "X-Repo-Commit": COMMIT}
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            name = path.rsplit("/", 1)[1]
            if "/resolve/" in path and name in files:
                return self.send_file(name)
            if "/resolve/" in path or ("/tree/" in path and name not in (COMMIT, "main")):
                return self.send(404, X_Error_Code="EntryNotFound")
            about = {
                "id": "owner/name",
                "sha": COMMIT,
                "siblings": [{"rfilename": n} for n in files],
            }
            answer = [*map(entry, files)] if "/tree/" in path else about
            return self.send(200, json.dumps(answer).encode())

        def do_HEAD(self):
            self.do_GET()

        def do_POST(self):
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send(200, json.dumps([entry(name) for name in files if name in asked]).encode())

        def send_file(self, name):
            about = entry(name)
            fault = faults.pop(0) if faults and self.command == "GET" and "lfs" in about else None
            start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
            body, tag = files[name][start:], about.get("lfs", about)["oid"]
            if isinstance(fault, int):
                return self.send(fault, Retry_After=0)
            sent = {"cut": body[: len(body) // 2], "html": b"<html>".ljust(len(body))}.get(
                fault, body
            )
            return self.send(206 if start else 200, sent, len(body), ETag=f'"{tag}"')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
