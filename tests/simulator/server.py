"""The API server: objects with versions, patches with preconditions, dry runs, permissions, admission and watches.

A stored object is never changed, only replaced, so it can be handed out without a copy.
"""

import copy
import time
from collections import defaultdict
from functools import lru_cache

from kubectl_kproxy.errors import ApiError
from tests.simulator.clock import EPOCH

GENERATION = "deprecated.daemonset.template.generation"


@lru_cache(maxsize=4096)
def _stamp(second):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(EPOCH + second))


def stamp(seconds):
    return _stamp(int(seconds // 1))


def merged(item, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(item) if isinstance(item, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def _json_patched(item, operations):
    for operation in operations:
        *parents, last = operation["path"].strip("/").split("/")
        item = holder = dict(item)
        for key in (int(key) if key.isdecimal() else key for key in parents):
            holder[key] = holder = copy.copy(holder[key])
        if operation["op"] in ("replace", "add"):
            holder[last] = copy.deepcopy(operation["value"])
        elif holder[last] != operation["value"]:
            raise ApiError(422, "the server rejected our request due to an error in our request")
    return item


def matches(item, query):
    metadata = item["metadata"]
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, equals, value = term.partition("=")
        if key not in metadata.get("labels", {}) or (equals and metadata["labels"][key] != value):
            return False
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        field, _, value = term.partition("=")
        if field == "spec.nodeName" and item["spec"].get("nodeName") != value:
            return False
        if field == "metadata.name" and metadata["name"] != value:
            return False
        if field == "status.phase!" and item.get("status", {}).get("phase") == value:
            return False
    return True


class Server:
    def __init__(self, clock):
        self.clock = clock
        self.version = 0
        self.compacted = 0
        self.objects = defaultdict(dict)
        # By resource: every event so far, and who wants to hear of the next.
        self.log = defaultdict(list)
        self.listeners = defaultdict(list)
        # Each gets (resource, object, user) of a creation, and may refuse it by raising, or return another.
        self.admission = []

    def get(self, resource, name):
        if name not in self.objects[resource]:
            raise ApiError(404, f'{resource} "{name}" not found')
        return self.objects[resource][name]

    def list(self, resource, query):
        items = [item for item in self.objects[resource].values() if matches(item, query)]
        return {"items": items, "metadata": {"resourceVersion": str(self.version)}}

    def create(self, resource, body, user, *, dry_run=False):
        name = body["metadata"].get("name") or f"{body['metadata']['generateName']}{self.version}"
        if name in self.objects[resource]:
            raise ApiError(409, f'{resource} "{name}" already exists')
        for admit in self.admission:
            body = admit(resource, body, user) or body
        own = {"name": name, "uid": f"{name}/{self.version}", "creationTimestamp": stamp(self.clock.now)}
        item = body | {"metadata": {"namespace": "kube-system"} | body["metadata"] | own}
        return item if dry_run else self._store(resource, "ADDED", item)

    def patch(self, resource, name, patch, user, *, dry_run=False):
        old = self.get(resource, name)
        new = _json_patched(old, patch) if isinstance(patch, list) else merged(old, patch)
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        if new == old:
            return old
        if resource == "configmaps" or (resource == "daemonsets" and new["spec"] != old["spec"]):
            new = new | {"metadata": self._bumped(old, new, user)}
        return new if dry_run else self._store(resource, "MODIFIED", new)

    def replace(self, resource, item):
        return self._store(resource, "MODIFIED", item)

    def delete(self, resource, name, options=None):
        item = self.get(resource, name)
        options = options or {}
        if options.get("preconditions", {}).get("uid", item["metadata"]["uid"]) != item["metadata"]["uid"]:
            raise ApiError(409, "Precondition failed")
        is_over = item.get("status", {}).get("phase") == "Failed" or options.get("gracePeriodSeconds") == 0
        is_graceful = resource == "pods" and item["spec"].get("nodeName") and not is_over
        if not (is_graceful or item["metadata"].get("finalizers")):
            return self._store(resource, "DELETED", item)
        if "deletionTimestamp" in item["metadata"]:
            return item
        return self.replace(resource, merged(item, {"metadata": {"deletionTimestamp": stamp(self.clock.now)}}))

    def _bumped(self, old, new, user):
        metadata = dict(new["metadata"])
        entries = {entry["manager"]: entry["fieldsV1"] for entry in metadata.get("managedFields", [])}
        times = {entry["manager"]: entry["time"] for entry in metadata.get("managedFields", [])}
        entries.setdefault(user, {"f:data": {}})
        if "spec" in new:
            metadata["generation"] += 1
            if new["spec"]["template"] != old["spec"]["template"]:
                number = int(metadata["annotations"][GENERATION]) + 1
                metadata["annotations"] = metadata["annotations"] | {GENERATION: str(number)}
            if new["spec"]["updateStrategy"]["type"] != old["spec"]["updateStrategy"]["type"]:
                owned = {"f:spec": {"f:updateStrategy": {"f:type": {}}}}
                entries = {name: owned if name == user else {"f:spec": {}} for name in entries}
        times[user] = stamp(self.clock.now)
        metadata["managedFields"] = [{"manager": k, "fieldsV1": v, "time": times[k]} for k, v in entries.items()]
        return metadata

    def _store(self, resource, kind, item):
        self.version += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self.version)}}
        if kind == "DELETED":
            del self.objects[resource][item["metadata"]["name"]]
        else:
            self.objects[resource][item["metadata"]["name"]] = item
        event = {"type": kind, "object": item}
        self.log[resource].append((self.version, event))
        for listener in list(self.listeners[resource]):
            listener(event)
        return item
