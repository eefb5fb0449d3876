"""What the proxy modes have put into a node's kernel, and the programs that read and remove it."""

import re

# By thing, the mode that makes it. The first two are chains.
THINGS = {
    "KUBE-NODEPORTS": "iptables",
    "KUBE-NODE-PORT": "ipvs",
    "servers": "ipvs",
    "sets": "ipvs",
    "table": "nftables",
}


class Kernel:
    def __init__(self):
        self.things, self.has_stranger, self.is_stuck = set(), False, False
        # How many of the next dumps lose their end on the way to the log.
        self.cut_dumps = 0

    @property
    def modes(self):
        return {THINGS[thing] for thing in self.things}

    def start(self, mode):
        """What kube-proxy itself removes before it writes anything."""
        self.things &= {"table", "sets"} if mode == "nftables" else self.things - {"table"}

    def sync(self, mode):
        self.things |= {thing for thing, owner in THINGS.items() if owner == mode}

    def run(self, container, files):
        """The exit code and the output."""
        program, *words = container["command"]
        given = files.get(container["name"], "")
        if removed := self._removed(program, words, given):
            if self.is_stuck:
                return 4, "Device or resource busy"
            self.things -= removed
            self.has_stranger &= "servers" not in removed
            return 0, ""
        if program == "iptables-save" and self.cut_dumps:
            self.cut_dumps -= 1
            return 0, "*nat\n:KUBE-"
        chains = "".join(f":{thing} - [0:0]\n" for thing in sorted(self.things) if thing.startswith("KUBE-"))
        servers = "kube-ipvs0: 0\nTCP  0A600001:01BB rr\n" * ("servers" in self.things)
        return 0, {
            "iptables-save": f"*nat\n{chains}COMMIT\n",
            "ipset": "create KUBE-CLUSTER-IP hash:ip,port\nadd KUBE-CLUSTER-IP 10.96.0.1,tcp:443\n"
            * ("sets" in self.things),
            "nft": "table ip kube-proxy\n" * ("table" in self.things),
            "cat": f"Inter-|\n{servers}" + "TCP  C0000263:01BB rr\n" * self.has_stranger,
        }.get(program, "")

    def _removed(self, program, words, given):
        if program == "kube-proxy":
            return {"servers"}
        if program == "nft" and words[0].startswith("delete"):
            return {"table"}
        return {"sets"} if given.startswith("destroy") else set(re.findall(r"-X (\S+)", given))
