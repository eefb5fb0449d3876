"""How the way to the API server behaves just now."""

from kubectl_kproxy.errors import ApiError, Unreachable


class ApiFaults:
    def __init__(self, rng):
        self._rng = rng
        self.watches = []
        # Where the API server is part of a service that the plugin restarts.
        self.has_no_server = False
        self.clear()

    def clear(self):
        self.is_away = False
        self.hangs = False
        self.watches_fail = False
        self.watches_hang = False
        self.error_rate = 0
        self.loss_rate = 0
        # The seconds that are added to every request, and a factor for the part that varies.
        self.distance = 0
        self.slowness = 1
        # By (verb, resource): the status that every such request is answered with.
        self.refused = {}

    @property
    def is_clear(self):
        is_down = self.has_no_server or self.is_away or self.hangs or self.watches_fail or self.watches_hang
        return not (is_down or self.error_rate or self.refused or self.distance or self.slowness > 1)

    def latency(self):
        return self.distance + (0.002 + 0.01 * self._rng.random()) * self.slowness

    def meet(self, process, verb, resource, timeout):
        if self.hangs:
            process.sleep(timeout)
        if self.has_no_server or self.is_away or self.hangs:
            raise Unreachable("cannot reach the API server")
        if status := self.refused.get((verb, resource)):
            raise ApiError(status, f"{verb} {resource} is refused with {status}")
        if self.watches_fail and verb == "watch":
            raise ApiError(500, "the watch failed")
        if self.error_rate and self._rng.random() < self.error_rate:
            status = self._rng.choice([429, 500, 503])
            raise ApiError(status, f"the API server answered {status}", retry_after=status == 429)

    def loses_reply(self):
        return bool(self.loss_rate) and self._rng.random() < self.loss_rate

    def cut_watches(self):
        for listener in list(self.watches):
            listener(None)
