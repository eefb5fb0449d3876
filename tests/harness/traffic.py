"""A Service with a backend, clients on the nodes, and a real Prometheus."""

import http.server
import json
import socketserver
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.harness import programs
from tests.harness.node import API_ADDRESS
from tests.harness.sandbox import wait_for

CLUSTER_IP = "10.96.7.7"
NODE_PORT = 30077
_LONGEST_TRAFFIC = 600
_SERVICES = "/api/v1/namespaces/default/services"
_SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


class _Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.page)))
        self.end_headers()
        self.wfile.write(self.server.page)

    def log_message(self, *_):
        pass


@contextmanager
def listening(host, address, page="hello"):
    """Something that is not kube-proxy, on a port of this host."""
    server = socketserver.ThreadingTCPServer
    server.allow_reuse_address = True
    server.daemon_threads = True
    with host.network():
        running = server(address, _Hello)
    running.page = page.encode()
    with running:
        threading.Thread(target=running.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield running.server_address[1]
        finally:
            running.shutdown()


@contextmanager
def service(cluster):
    """A NodePort Service. Its backend listens next to the API server."""
    with listening(cluster, (API_ADDRESS, 0)) as port:
        spec = {"type": "NodePort", "clusterIP": CLUSTER_IP, "ports": [{"port": 80, "nodePort": NODE_PORT}]}
        cluster.api("POST", _SERVICES, {"metadata": {"name": "hello"}, "spec": spec})
        metadata = {"name": "hello", "labels": {"kubernetes.io/service-name": "hello"}}
        backend = {"endpoints": [{"addresses": [API_ADDRESS]}], "ports": [{"name": "", "port": port}]}
        cluster.api("POST", _SLICES, {"metadata": metadata, "addressType": "IPv4", **backend})
        try:
            wait_for(lambda: answering(cluster) == set(cluster.nodes), "the Service")
            # A connection from before the rules is tracked for two minutes, and its port gets no NAT meanwhile.
            for node in cluster.nodes.values():
                node.sh(f"conntrack -D -p tcp -d {CLUSTER_IP} --state SYN_SENT || [ $? = 1 ]")
            yield
        finally:
            cluster.api("DELETE", f"{_SERVICES}/hello")
            cluster.api("DELETE", f"{_SLICES}/hello")


def answering(cluster):
    return {name for name, node in cluster.nodes.items() if node.fetch(CLUSTER_IP, 80) == "hello"}


def steady_connections(cluster):
    """New connections to the ClusterIP from every node. Yields how many were made and lost, by node."""
    return connecting([(name, node, CLUSTER_IP, 80) for name, node in cluster.nodes.items()], "hello", pause=0.03)


@contextmanager
def connecting(ways, page, pause):
    """Keep fetching `page` by each way: a name, a network, an address and a port. Yields the counts made and lost."""
    made = Counter()
    lost = Counter()
    stop = threading.Event()

    def connect(name, network, address, port):
        deadline = time.monotonic() + _LONGEST_TRAFFIC
        while not stop.wait(pause) and time.monotonic() < deadline:
            (made if network.fetch(address, port) == page else lost)[name] += 1

    threads = [threading.Thread(target=connect, args=way) for way in ways]
    for thread in threads:
        thread.start()
    try:
        yield made, lost
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@contextmanager
def prometheus(cluster):
    """Yields a function that gives each node's `up`, from scrapes that begin after the call."""
    targets = {f"{node.address}:10249": name for name, node in cluster.nodes.items()}
    job = {"job_name": "kube-proxy", "scrape_interval": "1s", "static_configs": [{"targets": list(targets)}]}
    (cluster.home / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))
    flags = [f"--config.file={cluster.home}/prometheus.json", f"--storage.tsdb.path={cluster.home}/tsdb"]
    cluster.start("prometheus", programs.tool("prometheus"), *flags, "--web.listen-address=127.0.0.1:9090")

    def up():
        asked = time.time()

        def fresh():
            text = cluster.fetch("127.0.0.1", 9090, "/api/v1/targets") or ""
            found = json.loads(text)["data"]["activeTargets"] if text.startswith("{") else []
            scraped = [
                each
                for each in found
                if datetime.fromisoformat(each["lastScrape"]) > datetime.fromtimestamp(asked, UTC)
            ]
            return len(scraped) == len(targets) and {targets[e["labels"]["instance"]]: e["health"] for e in scraped}

        return dict(sorted(wait_for(fresh, "Prometheus to scrape").items()))

    try:
        yield up
    finally:
        cluster.stop("prometheus")
