"""A stand-in for the kubelets of simulated nodes. It runs no containers.

It marks pods as running, finishes their deletion, and answers port-forwards as kube-proxy would. The configuration
that it reports is what the real kube-proxy binary writes for the pod's flags and file, under the config file's own
names, which is the shape that /configz has after 1.35.
"""

import asyncio
import gzip
import json
import re
import shlex
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web

SERVER = "https://10.231.0.1:6443"
MERGE = {"Content-Type": "application/merge-patch+json"}
# A real kube-proxy's page is about this long.
FILLER = "".join(f'kubeproxy_simulated_bucket{{le="{number}"}} {number * 7919 % 1000}\n' for number in range(1200))
SIGN_OF_LIFE = 'I0101 00:00:00.0 1 shared_informer.go:1] "Caches are synced" controller="service config"\n'
# An image tag for a version whose /configz nobody has seen.
UNFAMILIAR = "v1.99.0"


@cache
def effective(flags, file):
    """kube-proxy's own view of its configuration, or its error."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "in").write_text(file or "")
        config = [f"--config={scratch}/in"] if file else []
        command = ["unshare", "-n", "kube-proxy", *flags, *config, f"--write-config-to={scratch}/out"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else yaml.safe_load(Path(scratch, "out").read_text())


def stamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Kubelet:
    def __init__(self, session, stop_seconds):
        self.session = session
        self.stop_seconds = stop_seconds
        self.processes = {}
        self.handled = set()
        self.dead = set()
        self.embedded = set()
        self.tasks = set()
        self.files = {}

    async def watch(self):
        """From version 0, which is the API server's cache as it stands.

        With no version, the server waits for its cache to catch up with etcd. Debian's etcd cannot report progress,
        so that watch times out unless a pod happens to change meanwhile.
        """
        while True:
            with suppress(aiohttp.ClientError):
                async with self.session.get("/api/v1/pods?watch=true&resourceVersion=0") as response:
                    async for line in response.content:
                        self.on_event(json.loads(line))
            await asyncio.sleep(0.2)

    def on_event(self, event):
        pod = event["object"]
        node = pod.get("spec", {}).get("nodeName")
        if event["type"] not in ("ADDED", "MODIFIED") or not node or node in self.dead:
            return
        step = self.finish if "deletionTimestamp" in pod["metadata"] else self.start
        if (pod["metadata"]["uid"], step) not in self.handled:
            self.handled.add((pod["metadata"]["uid"], step))
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
            self.tasks.add(task := asyncio.create_task(step(pod, path)))
            task.add_done_callback(self.tasks.discard)

    async def finish(self, pod, path):
        self.processes.pop(pod["metadata"]["name"], None)
        await asyncio.sleep(self.stop_seconds)
        await self.send("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})

    async def start(self, pod, path):
        containers = pod["spec"]["containers"]
        labels = pod["metadata"].get("labels", {})
        is_probe = any("readinessProbe" in c for c in containers) and "kubectl-kproxy/probe" in labels
        if is_probe or labels.get("app.kubernetes.io/component") == "cleanup":
            status = {"phase": "Failed", "reason": "Rejected", "message": "a simulated node carries no traffic"}
            await self.send("PATCH", f"{path}/status", {"status": status}, MERGE)
            return
        own = next((c for c in containers if c["name"] == "kube-proxy"), containers[0])
        words = [*own.get("command", []), *own.get("args", [])]
        words = [part for word in words for part in (shlex.split(word) if "kube-proxy --" in word else [word])]
        words = words[
            next((at + 1 for at, word in enumerate(words) if word.endswith("/kube-proxy") or word == "kube-proxy"), 0) :
        ]
        flags = re.sub(r"(--[\w-]+)\0(?!-)", r"\1=", "\0".join(w for w in words if ">" not in w)).split("\0")
        file = await self.config_file(pod) if any(flag.startswith("--config=") for flag in flags) else None
        kept = tuple(
            flag for flag in flags if flag.startswith("--") and not flag.startswith(("--config=", "--hostname-"))
        )
        config = effective(kept, file)
        self.processes[pod["metadata"]["name"]] = pod["spec"]["nodeName"], own["image"], config, time.time()
        running = {"running": {"startedAt": stamp()}}
        failed = {"terminated": {"exitCode": 1}}
        base = {
            "ready": True,
            "restartCount": 0,
            "image": own["image"],
            "imageID": "",
            "containerID": f"simulated://{pod['metadata']['uid']}",
        }
        statuses = [
            base | {"name": c["name"], "state": failed if isinstance(config, str) else running} for c in containers
        ]
        conditions = [{"type": "Ready", "status": "True", "lastTransitionTime": stamp()}]
        status = {"phase": "Running", "startTime": stamp(), "conditions": conditions, "containerStatuses": statuses}
        await self.send("PATCH", f"{path}/status", {"status": status}, MERGE)

    async def config_file(self, pod):
        """Read once for each revision of a DaemonSet, which keeps the set-up of thousands of nodes short."""
        for text in pod["metadata"].get("annotations", {}).values():
            if "KubeProxyConfiguration" in text:
                return text  # a trial pod brings its own
        key = (
            pod["metadata"].get("ownerReferences", [{}])[0].get("uid"),
            pod["metadata"]["labels"].get("pod-template-generation"),
        )
        if key not in self.files:
            holders = [
                h
                for volume in pod["spec"]["volumes"]
                for h in [volume, *volume.get("projected", {}).get("sources", [])]
            ]
            for name in [holder["configMap"]["name"] for holder in holders if "configMap" in holder]:
                found = await self.send("GET", f"/api/v1/namespaces/{pod['metadata']['namespace']}/configmaps/{name}")
                for text in found.get("data", {}).values():
                    if "KubeProxyConfiguration" in text:
                        self.files[key] = text
        return self.files.get(key)

    async def send(self, method, path, body=None, headers=None):
        while True:
            async with self.session.request(method, path, json=body, headers=headers) as response:
                if response.status != 429:
                    return await response.json()
            await asyncio.sleep(0.2)

    def pages(self, node, image, config, started):
        version = image.rpartition(":")[2]
        shown = {"spec": {"renamed": True}} if version == UNFAMILIAR else config | {"hostnameOverride": node}
        metrics = f"""process_start_time_seconds {started}
kubernetes_build_info{{git_version="{version}"}} 1
kubeproxy_sync_proxy_rules_last_timestamp_seconds{{ip_family="IPv4"}} {started}
"""
        configz = json.dumps({"kubeproxy.config.k8s.io": shown})
        return {"/metrics": metrics + FILLER, "/proxyMode": config["mode"], "/configz": configz}

    async def port_forward(self, request):
        process = self.processes.get(request.match_info["pod"])
        ports = [int(port) for port in request.query["port"].split(",")]
        if process is None or process[0] in self.dead:
            raise web.HTTPServiceUnavailable(text="the node does not answer")
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], compress=False)
        await socket.prepare(request)
        for channel in range(2 * len(ports)):
            await socket.send_bytes(bytes([channel]) + ports[channel // 2].to_bytes(2, "little"))
        bound = [] if isinstance(process[2], str) else [process[2][f"{n}BindAddress"] for n in ("metrics", "healthz")]
        closed = [at for at, port in enumerate(ports) if not any(address.endswith(f":{port}") for address in bound)]
        for at in closed:
            await socket.send_bytes(bytes([2 * at + 1]) + b"connection refused")
        if 0 in closed:
            return socket
        health = json.dumps({"lastUpdated": stamp(), "currentTime": stamp()})
        pages = self.pages(*process) | {"/livez": health, "/healthz": health}
        async for message in socket:
            for page in re.findall(r"GET (\S+)", message.data.decode()):
                body = pages[page].encode()
                is_packed = page == "/metrics"
                body = gzip.compress(body, 1) if is_packed else body
                head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n"
                if is_packed:
                    head += "Content-Encoding: gzip\r\n"
                await socket.send_bytes(message.data[:1] + head.encode() + b"\r\n" + body)
        return socket

    async def log(self, request):
        config = self.processes[request.match_info["pod"]][2]
        return web.Response(text=config if isinstance(config, str) else SIGN_OF_LIFE)

    async def own_page(self, request):
        """As a kubelet that has kube-proxy in its own process would answer."""
        if not self.embedded:
            raise web.HTTPNotFound
        return web.Response(text=self.pages("node", ":v1.34.3", effective(tuple(self.embedded), None), 1)[request.path])

    async def control(self, request):
        members = {"dead": self.dead, "embedded": self.embedded}[request.match_info["what"]]
        members.clear()
        members.update(request.query.getall("is", []))
        return web.Response(text="ok")


async def main(pki, stop_seconds):
    client = ssl.create_default_context(cafile=f"{pki}/ca.crt")
    client.verify_flags &= ~ssl.VERIFY_X509_STRICT
    client.load_cert_chain(f"{pki}/admin.crt", f"{pki}/admin.key")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(f"{pki}/apiserver.crt", f"{pki}/apiserver.key")
    connector = aiohttp.TCPConnector(ssl=client, limit=16)
    async with aiohttp.ClientSession(SERVER, connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        kubelet = Kubelet(session, stop_seconds)
        app = web.Application()
        app.router.add_get("/portForward/{namespace}/{pod}", kubelet.port_forward)
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", kubelet.log)
        app.router.add_get("/control/{what}", kubelet.control)
        app.router.add_get("/{page:configz|metrics}", kubelet.own_page)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, port=10250, ssl_context=server).start()
        await web.TCPSite(runner, "127.0.0.1", 10255).start()
        await kubelet.watch()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
