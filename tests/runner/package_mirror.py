"""Runs in a host. It builds small packages, and serves them as an HTTP proxy that notes each request."""

import hashlib
import os
import subprocess
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FOLDER = Path("/srv/mirror")
PORT = 8000
# With more than five, apt hands dpkg a folder of links.
SET = [f"part{number}" for number in range(7)]
SINGLES = [f"single{number}" for number in range(9)]
# This one has the digest that its index says, but its files cannot be decompressed.
DAMAGED = "zz-damaged"
SCRIPTS = {
    "postinst": """
        mkdir -p /run/seen && cd /run/seen
        env >$DPKG_MAINTSCRIPT_PACKAGE.env
        cat /proc/$PPID/comm /proc/$PPID/maps >$DPKG_MAINTSCRIPT_PACKAGE.dpkg
        cat /proc/$PPID/cmdline >$DPKG_MAINTSCRIPT_PACKAGE.options
        cat /proc/$$/maps >$DPKG_MAINTSCRIPT_PACKAGE.own
        """,
}


def build(name):
    root = FOLDER / name
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: Nobody\nDescription: A test\n"
    data = os.urandom(100_001)
    files = {
        "DEBIAN/control": control.encode(),
        "DEBIAN/md5sums": f"{hashlib.md5(data).hexdigest()}  opt/{name}\n".encode(),
        **{f"DEBIAN/{script}": f"#!/bin/sh\n{text}\n".encode() for script, text in SCRIPTS.items()},
        f"opt/{name}": data,
        f"usr/share/man/man1/{name}.1": f".TH {name} 1\n.SH NAME\n{name} \\- a test\n".encode(),
    }
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
        (root / path).chmod(0o755 if content.startswith(b"#!/bin/sh") else 0o644)
    package = FOLDER / f"{name}.deb"
    subprocess.run(["dpkg-deb", "-Zxz", "-z0", "--build", root, package], check=True)
    content = package.read_bytes()
    if name == DAMAGED:
        content = content[:-50_000] + bytes(100) + content[-49_900:]
        package.write_bytes(content)
    digest = hashlib.sha256(content).hexdigest()
    return f"{control}Filename: {package.name}\nSize: {len(content)}\nSHA256: {digest}\n\n"


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def translate_path(self, path):
        return str(FOLDER / Path(urlsplit(path).path).name)

    def log_request(self, *_):
        with Path("/run/requests").open("a") as log:
            log.write(f"{self.path}\n")


if __name__ == "__main__":
    index = "".join(map(build, (*SET, *SINGLES, DAMAGED)))
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    (FOLDER / "Packages").write_text(index)
    server.serve_forever()
