"""What the proxy modes have put into a node's kernel, and the programs that read and remove it."""

import json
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
        self.things = set()
        self.has_stranger = False
        self.is_stuck = False
        # How many of the next dumps lose their end on the way to the log.
        self.cut_dumps = 0
        self.cut_to = "*nat\n:KUBE-"
        self.missing_tools = ()
        self.is_draining = False
        self.lacks_backend = False
        # The modes whose rules a second kube-proxy has written, and no kube-proxy of the node has taken over.
        self.unused_modes = set()

    @property
    def modes(self):
        return {THINGS[thing] for thing in self.things}

    @property
    def has_rules(self):
        return bool(self.things & {"KUBE-NODEPORTS", "servers", "table"})

    def start(self, mode, hidden=()):
        """What kube-proxy itself removes before it writes anything, if it can run the tools."""
        if mode == "nftables" and "iptables" not in hidden:
            self.things &= {"table", "sets"}
        elif mode != "nftables" and "nft" not in hidden:
            self.things -= {"table"}

    def clean_up(self, hidden):
        """`kube-proxy --cleanup`."""
        self.things &= {"table"} if "nft" in hidden else set()

    def sync(self, mode):
        self.things |= {thing for thing, owner in THINGS.items() if owner == mode}

    def run(self, container, files):
        """The exit code and the output. The code is None if the image lacks the program."""
        program, *words = container["command"]
        given = files.get(container["name"], "")
        if program in self.missing_tools:
            return None, f'exec: "{program}": executable file not found in $PATH'
        if removed := self._removed(program, words, given):
            if self.is_stuck:
                return 4, "Device or resource busy"
            self.things -= removed
            self.has_stranger &= "servers" not in removed
            return 0, ""
        if container["name"] == "iptables-nat" and self.cut_dumps:
            self.cut_dumps -= 1
            return 0, self.cut_to
        if container["name"] == "device":
            return int("servers" not in self.things), ""
        return 0, self._listing(container["name"], words)

    def _listing(self, look, words):
        if look == "version" or look.endswith("-legacy"):
            return "iptables v1.8.9 (nf_tables)" if look == "version" else ""
        if look == "ipset":
            one = '<ipset name="KUBE-CLUSTER-IP"><elem>10.96.0.1,tcp:443</elem></ipset>'
            return f"<ipsets>{one if 'sets' in self.things else ''}</ipsets>"
        if look == "nft":
            table = {"table": {"family": "ip", "name": "kube-proxy"}}
            return json.dumps({"nftables": [table] if "table" in self.things else []})
        if look == "ipvs":
            # The second server is that of a Service that has just been deleted, and is in no set.
            own = "kube-ipvs0: 0\nTCP  0A600001:01BB rr\n" + ("TCP  0A600002:0050 rr\n" if self.is_draining else "")
            stranger = "TCP  C0000263:01BB rr\n" if self.has_stranger else ""
            return f"Inter-|\n{own if 'servers' in self.things else ''}{stranger}Linux version 6.1"
        chains = [thing for thing in sorted(self.things) if thing.startswith("KUBE-") and look == "iptables-nat"]
        return "".join([f"*{words[-1]}\n", *(f":{chain} - [0:0]\n" for chain in chains), "COMMIT\n"])

    def _removed(self, program, words, given):
        if program == "kube-proxy":
            return {"servers"}
        if program == "nft" and words[0].startswith("delete"):
            return {"table"}
        return {"sets"} if given.startswith("destroy") else set(re.findall(r"-X (\S+)", given))
