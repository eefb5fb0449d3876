"""One process's connection to the simulated API server. Requests take time, need permissions, and can go wrong."""

import json
import queue
from functools import cache

import yaml

import toolchain
from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable
from kubectl_kproxy.model import MANAGER, Execution, NoReading
from tests.simulator import toolbox
from tests.simulator.clock import EPOCH
from tests.simulator.control_plane import NAME
from tests.simulator.server import matches

_VERBS = {"POST": "create", "PATCH": "patch", "DELETE": "delete"}
TIMEOUT = 30


class Permissions:
    """Those of the manifests in docs/rbac, less some (verb, resource). With no manifest, an administrator's."""

    def __init__(self, *manifests, without=()):
        self.manifests = manifests
        self.without = without

    def allow(self, verb, resource, name=""):
        if (verb, resource) in self.without:
            return False
        return not self.manifests or any(
            verb in rule["verbs"] and resource in rule["resources"] and name in rule.get("resourceNames", [name])
            for manifest in self.manifests
            for rule in _rules(manifest)
        )

    def __str__(self):
        less = "".join(f" without {verb} {resource}" for verb, resource in self.without)
        return ("+".join(self.manifests) or "admin") + less


@cache
def _rules(manifest):
    documents = yaml.safe_load_all((toolchain.ROOT / f"docs/rbac/{manifest}.yaml").read_text())
    return [rule for item in documents for rule in item.get("rules", [])]


@cache
def _parts(path):
    """The resource, the name and the subresource."""
    words = path.split("/")[3 if path.startswith("/api/") else 4 :]
    words = words[2:] if words[:1] == ["namespaces"] else words
    return tuple([*words, "", "", ""][:3])


class Wire:
    context = "simulated"
    server = "https://simulated"
    user = "operator"

    def __init__(self, world, run):
        self._world = world
        self._server = world.server
        self._run = run
        self._process = run.process
        self.server_time = EPOCH + world.clock.now // 1

    def send(self, method, path, query, body, *, as_user=""):
        resource = _parts(path)[0]
        try:
            return self._send(method, path, query, body, as_user)
        except KproxyError as error:
            if method == "POST" or resource == "services":
                self._world.on_refusal(self._run, resource, body, error, is_dry="dryRun" in query)
            raise

    def _send(self, method, path, query, body, as_user):
        resource, name, _ = _parts(path)
        if method == "DELETE" and not name:  # a probe's Events, of which the simulated kubelets make none
            self._travel("deletecollection", resource, "", TIMEOUT)
            return {}
        is_dry = "dryRun" in query
        is_write = method != "GET" and not is_dry and not resource.startswith("selfsubject")
        verb = _VERBS.get(method) or ("get" if name else "list")
        limit = int(query["timeout"].removesuffix("s")) if "timeout" in query else TIMEOUT
        if is_write and resource == "configmaps" and "record.json" in body.get("data", {}):
            changes = json.loads(body["data"]["record.json"])["changes"]
            self._run.has_turned |= bool(changes) and changes[-1]["outcome"] == "rolling-back"
        self._travel(verb, resource, name or query.get("fieldSelector", "").partition("metadata.name=")[2], limit)
        if path == "/api/v1/pods" and self._run.permissions.manifests:  # as with a role from before that rule was added
            raise ApiError(403, 'pods is forbidden: User "operator" cannot list them at the cluster scope')
        if as_user:
            assert is_dry and self._run.permissions.allow("impersonate", "serviceaccounts")
            return self._server.create(resource, body, "controller", dry_run=True)
        if not is_write:
            return self._handle(method, resource, name, query, body, is_dry=is_dry)
        self._world.before_write(self._run, method, resource, name, body)
        self._process.sleep(0)  # a fault may have killed it
        version = self._server.version
        self._run.saw_configured = self._world.configured if method == "PATCH" and name == NAME else None
        result = self._handle(method, resource, name, query, body, is_dry=False)
        if self._server.version != version:
            self._world.after_write(self._run, method, resource, result, body)
        if self._world.api_faults.loses_reply():
            self._run.has_lost_replies = True
            raise Unreachable("the connection was closed")
        self._process.sleep(0.002)
        return result

    def text(self, path, query, timeout):
        resource, name, below = _parts(path)
        name, _, port = name.partition(":")
        self._travel("get", f"{resource}/{below}", name, timeout)
        node = self._node_of(name, timeout)
        if name in node.outputs:
            return node.outputs[name][query["container"]].encode()
        if below == "log":
            process = node.proxies.get(name) or node.writers.get(name)
            return process.log(is_stamped="timestamps" in query).encode() if process else b""
        if (pages := node.answer(int(port))) is None:
            raise ApiError(503, f"dial tcp :{port}: connect: connection refused")
        if (page := pages.get(path.partition("/proxy")[2])) is None:
            raise ApiError(404, "not found")
        return page

    def forward(self, path, wanted, timeout):
        _, name, _ = _parts(path)
        self._travel("get", "pods/portforward", name, timeout)
        answers = {port: self._node_of(name, timeout).answer(port) for port in wanted}
        return [
            NoReading("closed", f"nothing answers on port {port}")
            if found is None
            else list(map(found.get, wanted[port]))
            for port, found in answers.items()
        ]

    def execute(self, path, query, text, timeout, most):
        _, name, _ = _parts(path)
        self._travel("get", "pods/exec", name, timeout)
        node = self._node_of(name, timeout)
        if name not in node.proxies or node.proxies[name].ended is not None:
            raise ApiError(500, "container not found")
        ended = toolbox.execute(node, query["command"])
        return ended if len(ended.output) <= most else Execution(None, ended.output[:most], "", is_cut=True)

    def watch(self, path, query, timeout):
        resource = _parts(path)[0]
        since = int(query["resourceVersion"])
        self._travel("watch", resource, query.get("fieldSelector", "").partition("metadata.name=")[2], timeout)
        return self._events(resource, since, query, timeout)

    def _events(self, resource, since, query, timeout):
        server = self._server
        api_faults = self._world.api_faults
        box = self._process.mailbox()
        if since < server.compacted:
            yield {"type": "ERROR", "object": {"code": 410}}
            return

        def listener(event):
            if event is None or matches(event["object"], query):
                box.put(event)

        log = server.log[resource]
        missed = next((at for at in range(len(log), 0, -1) if log[at - 1][0] <= since), 0)
        for _, event in log[missed:]:
            listener(event)
        server.listeners[resource].append(listener)
        api_faults.watches.append(listener)
        end = self._world.clock.now + query["timeoutSeconds"]
        try:
            while event := box.get(timeout=end - self._world.clock.now):
                if api_faults.watches_hang:
                    self._process.sleep(timeout)
                    raise Unreachable("read timed out")
                yield event
            raise Unreachable("the connection was closed")
        except queue.Empty:
            return
        finally:
            server.listeners[resource].remove(listener)
            api_faults.watches.remove(listener)

    def _travel(self, verb, resource, name, timeout):
        self._process.sleep(self._world.api_faults.latency())
        self._world.api_faults.meet(self._process, verb, resource, timeout)
        self.server_time = EPOCH + self._world.clock.now // 1
        if (
            resource
            and not resource.startswith("selfsubject")
            and not self._run.permissions.allow(verb, resource, name)
        ):
            raise ApiError(403, f'{resource} is forbidden: User "operator" cannot {verb} it')

    def _node_of(self, name, timeout):
        node = self._world.nodes.get(self._server.get("pods", name)["spec"].get("nodeName"))
        if node is None or node.is_quiet:
            self._process.sleep(timeout)
            raise Unreachable("read timed out")
        self._run.has_read_a_node |= not self._run.writes
        return node

    def _review(self, resource, body):
        if resource == "selfsubjectreviews":
            return {"userInfo": {"username": self.user}}
        if resource == "subjectaccessreviews":
            return {"allowed": True}
        asked = body["spec"]["resourceAttributes"]
        what = "/".join(filter(None, [asked["resource"], asked["subresource"]]))
        return {"allowed": self._run.permissions.allow(asked["verb"], what, asked["name"])}

    def _handle(self, method, resource, name, query, body, *, is_dry):
        server = self._server
        if not resource:
            return {"gitVersion": "v1.34.3"}
        if resource in ("selfsubjectreviews", "subjectaccessreviews", "selfsubjectaccessreviews"):
            return {"status": self._review(resource, body)}
        if method == "GET":
            return server.get(resource, name) if name else server.list(resource, query)
        if method == "POST":
            return server.create(resource, body, MANAGER, dry_run=is_dry)
        if method == "PATCH":
            return server.patch(resource, name, body, MANAGER, dry_run=is_dry)
        return server.delete(resource, name, body)
