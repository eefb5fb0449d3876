"""Admission webhooks for kube-proxy's pods: one that rewrites them, and one that is down."""

import base64
import http.server
import json
import ssl
import threading
from contextlib import contextmanager

from tests.harness.cluster import CORE
from tests.harness.node import API_ADDRESS
from tests.harness.sandbox import wait_for

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_SAMPLE = {
    "metadata": {"name": "sample", "labels": {"k8s-app": "kube-proxy"}},
    "spec": {"containers": [{"name": "kube-proxy", "image": "sample"}]},
}


class _Reviewer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        container = self.server.rewrite(request["object"]["spec"]["containers"][0])
        patch = json.dumps([{"op": "replace", "path": "/spec/containers/0", "value": container}])
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        body = json.dumps(review | {"response": response | {"patch": base64.b64encode(patch.encode()).decode()}})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def rewriting(cluster, rewrite):
    """Every new pod of kube-proxy gets `rewrite(container)` in place of its container."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.pki / "apiserver.crt", cluster.pki / "apiserver.key")
    with cluster.network():
        server = http.server.ThreadingHTTPServer((API_ADDRESS, 0), _Reviewer)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.rewrite = rewrite
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with registered(cluster, server.server_address[1]):
                yield
        finally:
            server.shutdown()


@contextmanager
def registered(cluster, port):
    """A webhook that fails closed, at this port next to the API server."""
    authority = base64.b64encode((cluster.pki / "ca.crt").read_bytes()).decode()
    hook = {
        "name": "policy.example.com",
        "clientConfig": {"url": f"https://{API_ADDRESS}:{port}/", "caBundle": authority},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchLabels": {"k8s-app": "kube-proxy"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    cluster.api("POST", _CONFIGURATIONS, {"metadata": {"name": "test"}, "webhooks": [hook]})
    try:
        wait_for(lambda: is_in_effect(cluster), "the webhook")
        yield
    finally:
        cluster.api("DELETE", f"{_CONFIGURATIONS}/test")
        wait_for(lambda: not is_in_effect(cluster), "the webhook to go")


def is_in_effect(cluster):
    """Return whether admission refuses a pod of kube-proxy, or gives it a variable."""
    try:
        return "env" in cluster.api("POST", f"{CORE}/pods?dryRun=All", _SAMPLE)["spec"]["containers"][0]
    except ConnectionError:
        return True
