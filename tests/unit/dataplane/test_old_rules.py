"""What counts as an old mode's. kernel/ holds the tools' output on a node that went from iptables to ipvs by hand."""

import json
import re
from pathlib import Path

import pytest

from kubectl_kproxy.dataplane.cleanup.old_rules import Leftovers, NodeFacts
from kubectl_kproxy.dataplane.programs import Output

SEEN = {path.stem: path.read_text() for path in Path(__file__).with_name("kernel").iterdir()}
NOT_FOUND = Output(None, "executable file not found")
NO_CAT = {"ipvs": NOT_FOUND, "device": Output(0, "")}
NFT = {"nftables": [{"table": {"family": "ip", "name": name}} for name in ("nat", "kube-proxy", "kube-proxy2")]}


def leftovers(running, outputs=None, *, nat="", servers="", **facts):
    texts = {"ipset": SEEN["ipset"], "ipvs": f"{SEEN['ipvs']}{servers}Linux version 6.1\n", "nft": json.dumps(NFT)}
    for table, rules in re.findall(r"(?ms)^\*(\w+)\n(.*?)^COMMIT", SEEN["iptables"]):
        texts[f"iptables-{table}"] = f"*{table}\n{rules}{nat if table == 'nat' else ''}COMMIT\n"
    return Leftovers(
        NodeFacts(running, **facts), {name: Output(0, text) for name, text in texts.items()} | (outputs or {})
    )


def commands(found):
    return {command.name: command for command in found.removal()[0]}


def deleted(found):
    return {re.sub(r"-[A-Z2-7]{16}$", "", name) for name in re.findall(r"-X (\S+)", commands(found)["iptables"].input)}


def test_under_ipvs_only_the_things_of_the_other_modes_go():
    found = leftovers("ipvs")
    assert found.summary == "17 iptables chains and 1 nftables table"
    assert deleted(found) == {
        f"KUBE-{name}"
        for name in ["SVC", "SVL", "SEP", "EXT", "FW", "NODEPORTS", "SERVICES", "EXTERNAL-SERVICES", "PROXY-CANARY"]
    }
    script = commands(found)["iptables"].input
    assert "KUBE-SERVICES" not in script.partition("*nat")[2]
    assert script.count("load balancer firewall") == 3 and "kube-proxy firewall rules" not in script
    assert commands(found).keys() == {"iptables", "nft"}
    assert commands(found)["nft"].words == ("nft", "delete table ip kube-proxy")


def test_a_mode_whose_chains_still_carry_the_traffic_is_in_use():
    assert leftovers("iptables").in_use
    assert not leftovers("ipvs").in_use and not leftovers("nftables").in_use


def test_with_no_kube_proxy_everything_goes_but_the_kubelets_chain():
    found = leftovers("")
    assert found.summary == "kube-ipvs0, 7 virtual servers, 34 ipsets, 28 iptables chains and 1 nftables table"
    assert "KUBE-FIREWALL" not in deleted(found)
    assert "ipset" not in commands(found)


@pytest.mark.parametrize(
    "name", ["KUBE-ROUTER-INPUT", "KUBE-POD-FW-ABCDEFGHIJKLMNOP", "KUBE-SVC-MINE", "KUBE-MARK-DROP"]
)
def test_a_chain_that_only_looks_like_kube_proxys_stays(name):
    assert name not in commands(leftovers("", nat=f":{name} - [0:0]\n"))["iptables"].input


@pytest.mark.parametrize(
    "arguments", [{"nat": ":CNI-DN - [0:0]\n-A CNI-DN -j KUBE-MARK-MASQ\n"}, {"kubelet_masquerades": True}]
)
def test_masquerading_stays_for_whoever_else_relies_on_it(arguments):
    found = leftovers("nftables", **arguments)
    assert not found.borrowed
    assert not re.search("KUBE-MARK-MASQ|KUBE-POSTROUTING", commands(found)["iptables"].input)


def test_another_programs_rule_into_an_old_chain_is_named():
    assert leftovers("ipvs", nat=":VPN - [0:0]\n-A VPN -j KUBE-NODEPORTS\n").borrowed == "-A VPN -j KUBE-NODEPORTS"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("TCP  C0000263:1F90 rr", "tcp 192.0.2.99:8080"),
        ("UDP  0A600707:0050 rr", "udp 10.96.7.7:80"),
        ("TCP  0AE7000B:7902 rr", "tcp 10.231.0.11:30978"),  # a health check's port is no virtual server
        ("TCP  [2001:0db8:0000:0000:0000:0000:0000:0001]:0050 wlc", "tcp [2001:db8::1]:80"),
        ("FWM  00000007 rr", "firewall mark 7"),
    ],
)
def test_another_programs_virtual_server_is_not_flushed(line, named):
    found = leftovers("nftables", servers=line + "\n")
    assert found.bystanders == f"the virtual server {named}"
    assert commands(found).keys() == {"iptables"} and "KUBE-IPVS-FILTER" not in deleted(found)
    assert "ipvs" in commands(leftovers("nftables", servers=line + "\n", force=True))


@pytest.mark.parametrize(("spared", "is_flushed"), [((), True), (("192.0.2.0/24",), True), (("10.96.9.0/24",), False)])
def test_after_ipvs_mode_a_server_of_a_deleted_service_is_kube_proxys_too(spared, is_flushed):
    found = leftovers("nftables", servers="TCP  0A600909:0050 rr\nTCP  0AE7000B:7A00 rr\n", spared=spared)
    assert ("ipvs" in commands(found)) == is_flushed


def test_without_cat_a_flush_needs_the_knowledge_that_ipvs_mode_left_no_other_server():
    assert "ipvs" in commands(leftovers("nftables", NO_CAT, spared=()))
    assert leftovers("nftables", NO_CAT).bystanders
    assert leftovers("nftables", NO_CAT | {"ipset": Output(0, "<ipsets></ipsets>")}, spared=()).bystanders


def test_the_sets_go_last_and_only_kube_proxys():
    others = '<ipset name="KUBE-SRC-ABCDEFGHIJKLMNOP"></ipset><ipset name="KUBE-CLUSTER-IPS"></ipset>'
    seen = {"ipset": Output(0, SEEN["ipset"].replace("</ipsets>", f"{others}</ipsets>"))}
    ((command,),) = Leftovers(NodeFacts("iptables"), seen).removal()
    assert command.input.split()[1::2] == sorted(re.findall(r'name="(\S+)"', SEEN["ipset"]))


def test_a_failed_look_counts_only_where_something_is_expected():
    failed = Output(1, "Kernel error received")
    assert not Leftovers(
        NodeFacts("iptables", "ipvs"), {"ipset": failed, "nft": failed, "ip6tables-nat": failed}
    ).blind_to
    assert leftovers("iptables", {"ipset": failed}).blind_to == "ipset"
    assert leftovers("iptables", {"nft": failed}, left="nftables").blind_to == "nft"


@pytest.mark.parametrize("listing", ["iptables-nat", "iptables-filter", "ipset", "nft", "ipvs"])
def test_output_that_is_cut_after_any_line_is_not_taken_for_the_whole(listing):
    leftovers("").require_whole()
    lines = leftovers("").seen[listing].text.splitlines(keepends=True)
    for part in (*(lines[:end] for end in range(len(lines))), lines[1:]):
        with pytest.raises(ValueError, match=r"is missing|Expecting value"):
            leftovers("", {listing: Output(0, "".join(part))}).require_whole()


def test_a_table_that_iptables_cannot_print_is_unknown_and_the_others_are_cleaned():
    found = leftovers("ipvs", {"iptables-mangle": Output(0, "# Table `mangle' is incompatible, use 'nft' tool.\n")})
    found.require_whole()
    assert found.missing_tools == ["an iptables that can print the table mangle"]
    assert "KUBE-SVC" in deleted(found)


LEGACY = "*nat\n:OUTPUT ACCEPT [0:0]\n:KUBE-SERVICES - [0:0]\n:DOCKER - [0:0]\n-A OUTPUT -j KUBE-SERVICES\nCOMMIT\n"


@pytest.mark.parametrize(("usual", "other"), [("nf_tables", "legacy"), ("legacy", "nft")])
def test_the_running_modes_chains_in_the_other_variant_go(usual, other):
    outputs = {"version": Output(0, f"iptables v1.8.9 ({usual})"), f"iptables-{other}": Output(0, LEGACY)}
    command = commands(leftovers("ipvs", outputs))[f"iptables-{other}"]
    assert command.words[0] == f"iptables-{other}-restore"
    assert command.input == "*nat\n:KUBE-SERVICES - [0:0]\n-D OUTPUT -j KUBE-SERVICES\n-X KUBE-SERVICES\nCOMMIT\n"


def test_they_stay_if_the_usual_variant_has_none():
    outputs = {"version": Output(0, "iptables v1.8.9 (nf_tables)"), "iptables-legacy": Output(0, LEGACY)}
    assert not Leftovers(NodeFacts("iptables"), outputs)


def test_the_legacy_tables_are_unknown_without_their_tool_and_never_taken_when_cut():
    version = {"version": Output(0, "iptables v1.8.9 (nf_tables)")}
    assert leftovers("ipvs", version | {"iptables-legacy": NOT_FOUND}).missing_tools == ["iptables-legacy-save"]
    with pytest.raises(ValueError, match="the end of the output is missing"):
        leftovers("ipvs", version | {"iptables-legacy": Output(0, LEGACY + LEGACY[:30])}).require_whole()
