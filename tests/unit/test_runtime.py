"""One Ctrl-C arrives twice. The signals are real, and the clock is not."""

import signal

import pytest

from kubectl_kproxy.runtime import Runtime

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@pytest.fixture
def runtime():
    before = {number: signal.getsignal(number) for number in STOPPING}
    made = Runtime()
    made.now = lambda: 0
    yield made
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("later", "count"), [(0, 1), (0.4, 1), (0.6, 2)])
def test_only_a_second_press_counts_again(runtime, later, count):
    heard = []
    runtime.on_signals(heard.append)
    signal.raise_signal(signal.SIGINT)
    runtime.now = lambda: later
    signal.raise_signal(signal.SIGINT)
    assert heard == ["SIGINT"] * count


def test_an_echo_that_interrupts_the_handler_does_not_count(runtime):
    heard = []

    def handler(name):
        heard.append(name)
        if len(heard) == 1:
            signal.raise_signal(signal.SIGINT)

    runtime.on_signals(handler)
    signal.raise_signal(signal.SIGINT)
    assert heard == ["SIGINT"]


def test_an_echo_does_not_cut_short_the_clean_up_after_a_handler_that_raised(runtime):
    heard = []

    def handler(name):
        heard.append(name)
        raise InterruptedError

    runtime.on_signals(handler)
    with pytest.raises(InterruptedError):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
    assert heard == ["SIGTERM"]
