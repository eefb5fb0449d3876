"""A worker's tests share a cluster, real or simulated, for as long as the next test wants the same kind."""

import subprocess
from contextlib import ExitStack, closing

import pytest

import freeze
from tests.harness import cluster as real_nodes
from tests.harness import layouts, programs, simulated, workloads
from tests.harness.gateway import Gateway
from tests.harness.plugin import Plugin

# As on a real node. A trial pod has to be made before the old pod is gone.
STOP_SECONDS = 0.4
KINDS = {
    "_simulated": lambda: simulated.running("--kube-api-qps=200", "--kube-api-burst=200", stop_seconds=STOP_SECONDS),
    "_real": real_nodes.running,
}
_running = {}
_shutdown = ExitStack()


def kinds(item):
    return [kind for kind in KINDS if item and kind in item.fixturenames]


def shared(kind):
    if kind not in _running:
        _running[kind] = _shutdown.enter_context(KINDS[kind]())
    return _running[kind]


def pytest_collection_modifyitems(items):
    """Tests of a kind run in a row. One worker starts with the downloads, while the others take the unit tests."""
    items.sort(key=lambda item: ("capable" not in item.fixturenames, kinds(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle cluster would take a tenth of a core from the other workers."""
    try:
        return (yield)
    finally:
        if kinds(item) != kinds(nextitem):
            _running.clear()
            _shutdown.close()


def pytest_sessionfinish():
    _shutdown.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A cluster is gone by the time that a failure is read, so its state goes into the report."""
    report = yield
    if report.failed:
        clusters = {each for each in item.funcargs.values() if isinstance(each, real_nodes.Cluster)}
        report.sections += [("the cluster", each.describe()) for each in clusters]
    return report


@pytest.fixture(scope="session")
def capable():
    if reason := programs.obstacle():
        pytest.skip(f"tests with real Kubernetes programs: this {reason}")


@pytest.fixture(scope="session")
def binary():
    return freeze.build()


@pytest.fixture
def _real(capable):
    cluster = shared("_real")
    yield cluster
    workloads.assert_undisturbed(cluster)


@pytest.fixture
def _simulated(capable):
    return shared("_simulated")


@pytest.fixture
def bare(_real):
    """Three real nodes with workloads, and whatever kube-proxy the test before left."""
    return _real


@pytest.fixture
def cluster(bare):
    """Three real nodes, with kube-proxy as kubeadm installs it."""
    layouts.install(bare, layouts.kubeadm(bare))
    return bare


@pytest.fixture
def kproxy(bare, binary, request):
    return Plugin(bare, binary.parent, probes=not request.node.get_closest_marker("unprobed"))


@pytest.fixture
def gateway(bare):
    with closing(Gateway(bare)) as relay:
        yield relay


@pytest.fixture
def sim(_simulated):
    """A real control plane with three simulated nodes, and kubeadm's kube-proxy objects."""
    simulated.install(_simulated, layouts.kubeadm(_simulated), [simulated.node(f"sim{n}") for n in (1, 2, 3)])
    return _simulated


@pytest.fixture
def sim_kproxy(_simulated, binary):
    return Plugin(_simulated, binary.parent)


@pytest.fixture
def sim_gateway(_simulated):
    with closing(Gateway(_simulated)) as relay:
        yield relay


@pytest.fixture(scope="session")
def no_ipvs(capable):
    """A failing switch to ipvs is the tests' real failure, and it needs a kernel without IPVS."""
    probe = subprocess.run(["sh", "-c", "test -e /proc/net/ip_vs || modprobe -n ip_vs"], capture_output=True)
    if probe.returncode == 0:
        pytest.skip("this kernel has IPVS, so switching to it would not fail")
