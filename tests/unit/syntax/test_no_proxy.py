import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Node
from kubectl_kproxy.plan import no_proxy_list
from kubectl_kproxy.syntax import no_proxy
from tests.unit.objects import NODES, kubeadm


@pytest.mark.parametrize(
    ("entries", "url", "is_direct"),
    [
        ("*", "https://a.example", True),
        ("foo.com", "https://foo.com", True),
        ("FOO.com", "https://a.foo.com", True),
        ("foo.com", "https://barfoo.com", False),
        (".foo.com", "https://foo.com", False),
        ("*.foo.com", "https://a.foo.com", True),
        ("foo.com:6443", "https://foo.com:6443", True),
        ("foo.com:6443", "https://foo.com", False),
        ("a, 10.0.0.0/8 ,b", "https://10.1.2.3:6443", True),
        ("a 10.0.0.0/8", "https://10.1.2.3", False),
        ("10.0.*", "https://10.0.0.1", False),
        ("10.0.0.0/8", "https://ten.example", False),
        ("[2001:db8::1]:443", "https://[2001:db8:0::1]", True),
        ("", "https://127.0.0.2", True),
        ("", "https://localhost", True),
    ],
)
def test_gos_matching(entries, url, is_direct):
    assert no_proxy.proxy_for(url, {"https_proxy": "proxy", "NO_PROXY": entries}) == ("" if is_direct else "proxy")


@pytest.mark.parametrize(
    ("entry", "better"),
    [
        ("10.0.*", "10.0.0.0/16"),
        ("10.*.*.*", "10.0.0.0/8"),
        ("192.168.1.", "192.168.1.0/24"),
        ("https://api.example:6443/", "api.example:6443"),
        ("10.0.0.0/8:443", "10.0.0.0/8"),
        ("a.example b.example;c", "a.example,b.example,c"),
        ("*example.com", ".example.com"),
        ("[::1]", "::1"),
        ("10.0.0.0/33", "an IP address, a CIDR, a host[:port] or a .domain"),
    ],
)
def test_an_entry_that_could_never_match(entry, better):
    with pytest.raises(Refused) as error:
        no_proxy.check(entry)
    assert error.value.hint == f"write {better}"


def test_order_is_kept_and_nothing_of_either_spelling_is_lost():
    entries = no_proxy_list.both(kubeadm(env=[("NO_PROXY", "b,*.a"), ("no_proxy", "c,B")]))
    assert no_proxy_list.added(entries, [".a", "d", "d"]) == ["b", "*.a", "c", "d"]
    assert no_proxy_list.removed(entries, [".A"]) == ["b", "c"]


def test_a_list_in_a_secret_is_not_shadowed():
    with pytest.raises(Refused, match="Secret"):
        no_proxy_list.both(kubeadm(envFrom=[{"secretRef": {"name": "proxy"}}]))


def test_sync_adds_what_is_uncovered_and_removes_only_its_own():
    needed = [".svc", "10.96.0.0/12"]
    gone = Node("gone", addresses=("198.51.100.1", "198.51.100.2"))
    first, ours = no_proxy_list.synced(
        ["10.0.0.0/8", "192.0.2.2/31", "198.51.100.2"], needed, [*NODES, gone], [], add_nodes=True
    )
    assert first[3:] == [".svc", "198.51.100.1", "192.0.2.1"]
    assert no_proxy_list.synced(first, needed, [*NODES, gone], ours, add_nodes=True) == (first, ours)
    second, ours = no_proxy_list.synced(first, needed, NODES, ours, add_nodes=True)
    assert (second, ours) == ([entry for entry in first if entry != "198.51.100.1"], ["192.0.2.1"])
    assert no_proxy_list.synced([], needed, NODES, [], add_nodes=False) == (needed, [])
