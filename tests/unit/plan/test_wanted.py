"""Recorded settings against an installation that has moved on."""

import pytest

from kubectl_kproxy.plan import settings, wanted
from tests.unit.objects import asked, kubeadm, talos


def after(live, *lines):
    recorded = ()
    for line in lines:
        live = wanted.plan(live, asked(line), recorded).target
        recorded = settings.merged(recorded, asked(line))
    return live, recorded


@pytest.mark.parametrize("layout", [kubeadm, talos])
@pytest.mark.parametrize(
    "lines",
    [
        (
            "set-arg masquerade-all=true iptables-sync-period=10s",
            "set-arg mode=nftables",
            "set-arg masquerade-all=false iptables-sync-period=20s",
            "set-arg mode=iptables",
        ),
        ("set-arg mode=nftables", "set-arg nftables.syncPeriod=5s", "set-arg mode=iptables"),
        ("set-arg iptables-masquerade-bit=13", "set-arg mode=nftables"),
        ("set-server https://a.example", "set-arg master=https://b.example"),
        ("set-arg master=https://b.example", "set-server https://a.example"),
    ],
)
def test_our_own_changes_leave_no_difference(layout, lines):
    live, recorded = after(layout(), *lines)
    assert wanted.missing(live, wanted.sort_out(live, recorded).usable) == ()


@pytest.mark.parametrize(
    ("recorded", "line", "is_new"),
    [
        ("set-env B=1", "set-env A=1", True),
        ("set-env A=2", "set-env A=1", True),
        ("set-env B=1", "set-env B-", True),
        ("set-env B=1", "set-env NO_PROXY-", False),
        ("set-arg iptables-sync-period=90s", "set-arg iptables-sync-period=1m30s", False),
    ],
)
def test_what_a_command_with_nothing_to_do_adds_to_the_record(recorded, line, is_new):
    live, _ = after(kubeadm(), "set-env A=1", "set-arg iptables-sync-period=90s")
    assert wanted.news(live, asked(line), asked(recorded)) == (asked(line) if is_new else ())


def test_a_setting_that_this_layout_cannot_hold_is_named_and_left_out():
    result = wanted.sort_out(talos(), asked("set-arg nftables.masqueradeBit=3 v=2"))
    assert (result.usable, result.dropped) == (asked("set-arg v=2"), asked("set-arg nftables.masqueradeBit=3"))
    assert "has no flag" in result.findings[0].message
