"""A server on 127.0.0.1 that speaks enough of the Hub's API for `datasets` to load a parquet dataset."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet

COMMIT, PARQUET_COMMIT = "a" * 40, "b" * 40
# `datasets` has two side calls to other hosts, and both are off. The hook stops any third before it starts.
PRELUDE = """
import os, sys
def local_only(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        os._exit(99)
sys.addaudithook(local_only)
import datasets
datasets.config.USE_PARQUET_EXPORT = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
"""


def python(code, endpoint, home, cache, **variables):
    """Run `code` in a process of its own, as the Hub's address is read on import."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("HF_", "HUGGING")) and not name.upper().endswith("_PROXY")
    }
    environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "OSNIP_BENCH_CACHE": str(cache)}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", **variables}
    return subprocess.run([sys.executable, "-c", PRELUDE + code], env=environment, capture_output=True, text=True)


@contextmanager
def serving(dataset, config, splits, is_script=False):
    """Yields the address, and how many bytes of each file were fetched. A script's rows are in its Parquet revision."""
    files, fetched = {}, Counter()
    for name, rows in splits.items():
        buffer = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
        ending = "/0000" if is_script else "-00000-of-00001"
        files[f"{config}/{name}{ending}.parquet"] = buffer.getvalue()
    data_files = [{"split": name, "path": f"{config}/{name}-*"} for name in splits]
    card = json.dumps([{"config_name": config, "data_files": data_files}])
    folders = sorted({config, *(path.rpartition("/")[0] for path in files)})
    if not is_script:
        files["README.md"] = f"---\nconfigs: {card}\n---\n".encode()
    entries = [{"type": "directory", "path": folder, "oid": COMMIT} for folder in folders]
    entries += [{"type": "file", "path": path, "size": len(body), "oid": COMMIT} for path, body in files.items()]

    class Handler(BaseHTTPRequestHandler):
        commit = COMMIT

        def do_GET(self):
            url = urlsplit(self.path)
            path, api = unquote(url.path), f"/api/datasets/{dataset}"
            path = path.replace("refs/convert/parquet", PARQUET_COMMIT)
            name = "/".join(path.split("/")[6:])
            self.commit = PARQUET_COMMIT if PARQUET_COMMIT in path else COMMIT
            if is_script and self.commit == COMMIT and name == f"{dataset.partition('/')[2]}.py":
                self.reply(200, b"raise SystemExit(97)")
            elif path == api or path.startswith(f"{api}/revision/"):
                siblings = [{"rfilename": name} for name in files]
                self.reply(200, json.dumps({"id": dataset, "sha": self.commit, "siblings": siblings}).encode())
            elif path.startswith(f"{api}/tree/"):
                folder, deep = "/".join(path.split("/")[7:]), "recursive=true" in url.query.lower()
                inside = [e for e in entries if e["path"].rpartition("/")[0] == folder or (deep and not folder)]
                self.reply(200 if inside else 404, json.dumps(inside).encode() if inside else b"")
            elif path.startswith(f"/datasets/{dataset}/resolve/") and name in files:
                first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
                part = files[name][int(first) : int(last) + 1 if last else None]
                fetched[name] += len(part) if self.command == "GET" else 0
                self.reply(206 if "Range" in self.headers else 200, part)
            else:
                self.reply(404, b"")

        do_HEAD = do_GET

        def do_POST(self):
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.reply(200, json.dumps([e for e in entries if f"paths={e['path']}&" in asked + "&"]).encode())

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", self.commit)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", fetched
        finally:
            server.shutdown()
