"""Runs on the virtual node, and does there what a test asks: one line of JSON in, and one answer out."""

import http.client
import json
import socketserver
import subprocess
import sys
from contextlib import closing

ADDRESS = sys.argv[1]
PORT = int(sys.argv[2])


def sh(script):
    done = subprocess.run(["sh", "-ec", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout + (done.stderr if done.returncode else "")


def fetch(host, port, path):
    """From the node's own address. The kernel would choose a Service's address while kube-ipvs0 holds it."""
    source = (host if host.startswith("127.") else ADDRESS, 0)
    with closing(http.client.HTTPConnection(host, port, timeout=3, source_address=source)) as connection:
        try:
            connection.request("GET", path)
            connection.sock.settimeout(30)
            return connection.getresponse().read().decode()
        except (OSError, http.client.HTTPException):
            return None


class Request(socketserver.StreamRequestHandler):
    def handle(self):
        name, *arguments = json.loads(self.rfile.readline())
        self.wfile.write(json.dumps({"sh": sh, "fetch": fetch}[name](*arguments)).encode())


socketserver.ThreadingTCPServer((ADDRESS, PORT), Request).serve_forever()
