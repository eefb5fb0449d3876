"""Reads a kube-proxy's ports and its log, through the API server."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from kubectl_kproxy.cluster import events
from kubectl_kproxy.cluster.trials import Trial
from kubectl_kproxy.errors import ApiError, KproxyError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api, Pages
from kubectl_kproxy.model import Healthz, NoReading, Pod, Reading
from kubectl_kproxy.options import addresses, running
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS, Configuration
from kubectl_kproxy.options.table import HEALTHZ_PORT
from kubectl_kproxy.runtime import CONCURRENCY
from kubectl_kproxy.syntax import metrics
from kubectl_kproxy.syntax.no_proxy import Address

_PAGES = ("/metrics", "/proxyMode", "/configz")
# The first is from 1.28. The second also fails on a node that is being removed.
_HEALTH_PAGES = ("/livez", "/healthz")
_TIMEOUT = 5
_RECENT_SECONDS = 120
# A WebSocket is a GET, and from 1.35 the API server asks for `create` as well.
_VERBS = {"portforward": "get and create", "proxy": "get"}


def routes(host: Address) -> tuple[str, ...]:
    """Return the subresources of a pod through which a port on this address can be reached."""
    if host.is_unspecified:
        return ("portforward", "proxy")
    return ("portforward",) if host.is_loopback else ("proxy",)


class Reader:
    """Reads pods, with bounded concurrency. It remembers which routes are forbidden."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = api.runtime.slots(CONCURRENCY)
        self._denied: dict[tuple[str, str], NoReading] = {}

    def read(self, pod: Pod, config: Configuration) -> Reading | NoReading:
        """Read the metrics port, at the address that `config` gives it."""
        host, port = config.metrics_endpoint()
        return _reading(self._fetch(pod, host, port, _PAGES), port)

    def metrics_page(self, pod: Pod, config: Configuration) -> str | NoReading:
        """Return the text of the metrics page."""
        host, port = config.metrics_endpoint()
        pages = self._fetch(pod, host, port, _PAGES[:1])
        return pages if isinstance(pages, NoReading) else (pages[0] or b"").decode(errors="replace")

    def health(self, pod: Pod, config: Configuration) -> NoReading | None:
        """Return why kube-proxy is not seen answering on its health port, or None if it answers."""
        found = self.healthz(pod, str(config.value(HEALTHZ)))
        return found if isinstance(found, NoReading) else None

    def healthz(self, pod: Pod, address: str) -> Healthz | NoReading:
        """Read the health port at this address."""
        try:
            host, port = addresses.endpoint(address, HEALTHZ_PORT)
        except ValueError as error:
            return NoReading("unreachable", str(error))
        return _healthz(self._fetch(pod, host, port, _HEALTH_PAGES), port)

    def find_with_healthz(
        self, pod: Pod, config: Configuration, *elsewhere: str
    ) -> tuple[Reading | NoReading, Healthz | NoReading | None]:
        """Read both ports. Where they are as configured and on localhost, one port-forward carries both."""
        configured = str(config.value(HEALTHZ))
        first = None
        healthz = None
        with suppress(ValueError, KproxyError):
            host, port = config.metrics_endpoint()
            other, health = addresses.endpoint(configured, HEALTHZ_PORT)
            is_local = all(each.is_unspecified or str(each) == "127.0.0.1" for each in (host, other))
            if is_local and port != health and (pod.namespace, "portforward") not in self._denied:
                with self._slots.taken():
                    pages, *more = self._forward(pod, {port: _PAGES, health: _HEALTH_PAGES})
                first = _reading(pages, port)
                healthz = _healthz(more[0], health) if more else None
        is_astray = isinstance(first, NoReading) and first.kind == "unreachable"
        reading = self.find(pod, config, *elsewhere, first=None if is_astray else first)
        where = running.value(HEALTHZ, reading) if isinstance(reading, Reading) else running.NOT_SHOWN
        if where is running.NOT_SHOWN:
            return reading, None
        return reading, healthz if healthz and running.matches(HEALTHZ, configured, where) else self.healthz(pod, where)

    def find(
        self, pod: Pod, config: Configuration, *elsewhere: str, first: Reading | NoReading | None = None
    ) -> Reading | NoReading:
        """Read a process that may not have loaded the present settings, and so may listen elsewhere."""
        first = first or self.read(pod, config)
        tried = {config.metrics_endpoint()}
        own = [Trial.read(pod).metrics] if pod.trial else []
        for address in (*own, *elsewhere, METRICS.default) if isinstance(first, NoReading) else ():
            other = Configuration(config.version, {METRICS.name: [address]})
            if other.metrics_endpoint() not in tried and isinstance(reading := self.read(pod, other), Reading):
                return reading
            tried.add(other.metrics_endpoint())
        return first

    def read_kubelet(self, node: str) -> Reading | None:
        """Read a kube-proxy that is part of the kubelet's process, or return None if it is not."""
        prefix = f"{paths.build('nodes', None, node)}/proxy"
        try:
            configz = self._api.raw(f"{prefix}/configz", timeout=_TIMEOUT)
            if metrics.CONFIG_KEY not in configz:
                return None
            return metrics.parse(self._api.raw(f"{prefix}/metrics", timeout=_TIMEOUT), None, configz)
        except KproxyError:
            return None

    def log(self, pod: Pod, *, from_start: bool = False) -> str:
        """Return the end or the start of the pod's log, or "" if it cannot be read."""
        path = f"{paths.build('pods', pod.namespace, pod.name)}/log"
        part = {"limitBytes": 4 * 1024 * 1024} if from_start else {"tailLines": 300}
        # The current log first: right after a crash the kubelet has no "previous" one yet.
        for previous in ("false",) if from_start else ("false", "true"):
            try:
                query = {"container": pod.container.get("name", ""), "previous": previous, **part}
                text = self._api.raw(path, timeout=_TIMEOUT, **query).decode(errors="replace")
            except KproxyError:
                continue
            if text.strip() and not text.startswith("unable to retrieve container logs"):
                return text
        return ""

    def recent_log(self, pod: Pod) -> str | None:
        """Return the last two minutes of the log, with timestamps. A failed sync is tried again after 30 s."""
        return self.log_part(pod, sinceSeconds=_RECENT_SECONDS, timestamps="true")

    def last_warning(self, namespace: str, uid: str) -> str:
        """Return the latest Warning Event about an object. That a container is backing off is no news."""
        found = [event for event in events.warnings(self._api, namespace, uid) if event.get("reason") != "BackOff"]
        return str(found[-1].get("message", "")) if found else ""

    def log_part(self, pod: Pod, **part: int | str) -> str | None:
        """Return a part of the pod's log, or None if it cannot be read. "" means that nothing was logged."""
        path = f"{paths.build('pods', pod.namespace, pod.name)}/log"
        try:
            return self._api.raw(path, timeout=_TIMEOUT, container=pod.container["name"], **part).decode(
                errors="replace"
            )
        except KproxyError:
            return None

    def _fetch(self, pod: Pod, host: Address, port: int, pages: Sequence[str]) -> Pages | NoReading:
        results = []
        for route in routes(host):
            result = self._denied.get((pod.namespace, route)) or self._through(route, pod, port, pages)
            if not (isinstance(result, NoReading) and result.kind == "unreachable"):
                # A port-forward connects to "localhost", which need not be this loopback address.
                is_elsewhere = host.is_loopback and str(host) != "127.0.0.1" and isinstance(result, NoReading)
                return NoReading("unreachable", f"a port-forward does not reach {host}") if is_elsewhere else result
            results.append(result)
        return results[0]

    def _through(self, route: str, pod: Pod, port: int, pages: Sequence[str]) -> Pages | NoReading:
        try:
            with self._slots.taken():
                if route == "proxy":
                    return [self._proxied(pod, port, page) for page in pages]
                return self._forward(pod, {port: pages})[0]
        except KproxyError as error:
            if isinstance(error, ApiError) and error.status == 403:
                self._denied[pod.namespace, route] = denied = NoReading(
                    "unreachable", f"no permission to {_VERBS[route]} pods/{route}"
                )
                return denied
            if isinstance(error, ApiError) and re.search(rf":{port}: connect: connection refused", error.message):
                return NoReading.closed_port(port)
            return NoReading("unreachable", error.message)

    def _forward(self, pod: Pod, wanted: Mapping[int, Sequence[str]]) -> list[Pages | NoReading]:
        return self._api.forward(f"{paths.build('pods', pod.namespace, pod.name)}/portforward", wanted, _TIMEOUT)

    def _proxied(self, pod: Pod, port: int, page: str) -> bytes | None:
        try:
            path = f"{paths.build('pods', pod.namespace, pod.name)}:{port}/proxy{page}"
            return self._api.raw(path, timeout=_TIMEOUT)
        except ApiError as error:
            if error.status != 404:
                raise
            return None


def _reading(pages: Pages | NoReading, port: int) -> Reading | NoReading:
    return pages if isinstance(pages, NoReading) else metrics.parse(*pages) or NoReading.foreign_port(port)


def _healthz(pages: Pages | NoReading, port: int) -> Healthz | NoReading:
    return (
        pages
        if isinstance(pages, NoReading)
        else next(filter(None, map(metrics.healthz, pages)), NoReading.foreign_port(port))
    )
