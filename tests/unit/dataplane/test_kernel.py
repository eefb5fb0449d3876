"""Following packets through the rules that the node's tools print, and what becomes of output that is malformed."""

import json
import random
from pathlib import Path

import pytest

from kubectl_kproxy.dataplane.kernel import conntrack, iptables, ipvs, nftables, routing
from kubectl_kproxy.dataplane.kernel.packet import Packet
from kubectl_kproxy.dataplane.kernel.routing import Routing
from kubectl_kproxy.dataplane.kernel.tracer import TooComplex, Tracer
from tests.simulator import services

SEEN = {path.stem: path.read_text() for path in Path(__file__).with_name("kernel").iterdir()}
FORWARDED = Packet("198.51.100.7", "10.244.1.2", "tcp", 8080, mark=0x4000, incoming="eth0")
PASSES = {"accept"}
DROPPED = {"drop"}
EITHER = {"accept", "drop"}


def verdicts(tables, packet=FORWARDED):
    return {ending.verdict for ending in Tracer(tables, Routing(), 10_000).cross(packet)}


def forward_chain(*rules, policy="ACCEPT"):
    lines = ["*filter", f":FORWARD {policy} [0:0]", ":own - [0:0]", *(f"-A {rule}" for rule in rules), "COMMIT"]
    return iptables.parse("\n".join(lines), "iptables-nft", "IPv4")


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("-d 10.244.0.0/16", DROPPED),
        ("! -d 10.244.0.0/16", PASSES),
        ("-s 198.51.100.7/32 -p udp", PASSES),
        ("-p tcp -m multiport --dports 22,8000:8100", DROPPED),
        ("-p tcp -m tcp ! --dport 8080", PASSES),
        ("-i eth+", DROPPED),
        ("-i docker0", PASSES),
        ("-m mark --mark 0x4000/0x4000", DROPPED),
        ("-m mark --mark 0x8000/0x8000", PASSES),
        ("-m conntrack --ctstate INVALID", PASSES),
        ("-m state --state NEW,ESTABLISHED", DROPPED),
        ('-m comment --comment "not -d 192.0.2.1 \\" -j ACCEPT"', DROPPED),
        ("-m set --match-set blocked src", EITHER),
        ("-p udp -m set --match-set blocked src", PASSES),
        ("-m statistic --mode random --probability 0.5", EITHER),
    ],
)
def test_an_iptables_rule_that_drops(conditions, expected):
    assert verdicts(forward_chain(f"FORWARD {conditions} -j DROP")) == expected


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], DROPPED),
        (["FORWARD -j LOG"], DROPPED),
        (["FORWARD -j own", "own -j ACCEPT"], PASSES),
        (["FORWARD -j own", "own -j RETURN", "FORWARD -j ACCEPT"], PASSES),
        (["FORWARD -g own", "FORWARD -j ACCEPT"], DROPPED),
        (["FORWARD -j MARK --set-xmark 0x1/0xffffffff", "FORWARD -m mark --mark 0x1 -j ACCEPT"], PASSES),
    ],
)
def test_the_way_past_a_policy(rules, expected):
    assert verdicts(forward_chain(*rules, policy="DROP")) == expected


def test_a_loop_is_given_up():
    with pytest.raises(TooComplex):
        verdicts(forward_chain("FORWARD -j own", "own -j own"))


def payload(protocol, field):
    return {"payload": {"protocol": protocol, "field": field}}


@pytest.mark.parametrize(
    ("left", "operator", "right", "expected"),
    [
        (payload("ip", "daddr"), "==", {"prefix": {"addr": "10.244.0.0", "len": 16}}, DROPPED),
        (payload("ip6", "daddr"), "!=", "fd00::1", PASSES),
        (payload("tcp", "dport"), "==", {"set": [22, {"range": [8000, 8100]}]}, DROPPED),
        (payload("udp", "dport"), "==", 8080, PASSES),
        (payload("ip", "saddr"), "==", "@blocked", DROPPED),
        ({"concat": [payload("ip", "daddr"), payload("tcp", "dport")]}, "==", {"concat": ["10.244.1.2", 80]}, PASSES),
        ({"&": [{"meta": {"key": "mark"}}, 0x4000]}, "==", 0, PASSES),
        ({"ct": {"key": "state"}}, "in", ["established", "related"], PASSES),
        ({"meta": {"key": "iifname"}}, "==", "eth*", DROPPED),
        ({"meta": {"key": "skuid"}}, "==", 0, EITHER),
    ],
)
def test_an_nftables_rule_that_drops(left, operator, right, expected):
    own = {"table": "guard", "handle": 1}
    expressions = [{"match": {"op": operator, "left": left, "right": right}}, {"counter": None}, {"drop": None}]
    entries = [
        {"set": own | {"name": "blocked", "type": "ipv4_addr", "flags": ["timeout"], "elem": ["198.51.100.7"]}},
        {"chain": own | {"name": "through", "hook": "forward", "type": "filter", "prio": 0}},
        {"rule": own | {"chain": "through", "expr": expressions}},
    ]
    assert verdicts([nftables.parse("inet guard", json.dumps({"nftables": entries}))]) == expected


def test_a_draining_backend_of_ipvs_gets_no_connection():
    text = "TCP  0A600001:01BB rr\n  -> 0AF40102:1F90   Masq  1  0  0\n  -> 0AF40103:1F90   Masq  0  4  0\n"
    assert [(str(server), backends) for server, backends in ipvs.parse(text).items()] == [
        ("tcp 10.96.0.1:443", {("10.244.1.2", 8080)})
    ]


def test_conntrack():
    line = "udp 17 29 src=10.1.1.1 dst=10.96.0.10 sport=5 dport=53 src=10.2.2.2 dst=10.1.1.1 sport=5353 dport=5"
    assert conntrack.udp_flows(line) == [("10.1.1.1", "10.96.0.10", 53, ("10.2.2.2", 5353))]
    assert conntrack.drops("cpu=0 insert_failed=9 drop=1 early_drop=2\ncpu=1 drop=4 early_drop=0") == 7


def test_the_most_specific_route_wins():
    table = (
        "eth0\t00000000\t0100E70A\t0003\t0\t0\t0\t00000000\t0\ncni0\t0001F40A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\n"
    )
    known = Routing(routes=list(routing.routes(table, "")))
    assert (known.interface_to("10.244.1.9"), known.interface_to("10.244.2.9")) == ("cni0", "eth0")


PARSERS = {
    "iptables": (SEEN["iptables"], lambda text: iptables.parse(text, "iptables-nft", "IPv4")),
    "nftables": (services.as_nftables(services.IN_USE, "10.0.0.1"), lambda text: [nftables.parse("ip a", text)]),
}


@pytest.mark.parametrize(("text", "parse"), PARSERS.values(), ids=PARSERS)
def test_damaged_output_is_followed_or_is_a_value_error(text, parse):
    rng = random.Random(0)
    junk = ["", "null", "[]", "{}", "-1", "99999999999", '"x"', "x", "\n", " ", "!", "\0", "-j", "0x", "::", "1.2.3"]
    outcomes = set()
    for _ in range(1500):
        words = text.replace(",", " , ").replace("}", " } ").split(" ")
        for at in rng.sample(range(len(words)), rng.choice([0, 1, 1, 3])):
            words[at] = rng.choice([*junk, rng.choice(words)])
        try:
            verdicts(parse(" ".join(words).replace(" , ", ",")), FORWARDED._replace(destination="10.96.10.1", port=80))
            outcomes.add("followed")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {"followed", "refused"}


@pytest.mark.parametrize(("text", "parse"), PARSERS.values(), ids=PARSERS)
def test_output_that_is_cut_is_refused(text, parse):
    with pytest.raises(ValueError, match=r"missing|declared|line 1 column"):
        parse(text[: len(text) // 2])
