"""The control plane, its nodes, and the ways in which a test talks to them."""

import base64
import http.client
import json
import shutil
import ssl
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from tests.harness import programs, workloads
from tests.harness.node import API_ADDRESS, API_ADDRESS6, Node
from tests.harness.sandbox import Sandbox, wait_for

SERVER = f"https://{API_ADDRESS}:6443"
DAEMONSETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
CORE = "/api/v1/namespaces/kube-system"


@contextmanager
def running(minor=programs.LATEST, nodes=3, controller_flags=(), *, is_dual_stack=False):
    """A cluster with workloads, and no kube-proxy yet: see `layouts`. It fails if a workload pod was deleted."""
    with (
        tempfile.TemporaryDirectory(prefix="kproxy-") as home,
        closing(Cluster(Path(home), minor, is_dual_stack=is_dual_stack)) as cluster,
    ):
        try:
            cluster.boot(controller_flags)
            cluster.join(nodes)
            if nodes:
                workloads.start(cluster)
            yield cluster
            if nodes:
                workloads.assert_undisturbed(cluster)
        except Exception as error:
            error.add_note(cluster.describe())
            raise


class Cluster(Sandbox):
    def __init__(self, home, minor, *, is_dual_stack=False):
        self.minor = minor
        self.nodes = {}
        self.is_dual_stack = is_dual_stack
        self.pod_range = "10.244.0.0/16,fd00:244::/56" if is_dual_stack else "10.244.0.0/16"
        self.service_range = "10.96.0.0/12,fd00:96::/112" if is_dual_stack else "10.96.0.0/12"
        self.workloads = set()
        self.pki = home / "pki"
        self.kubeconfig = home / "kubeconfig"
        super().__init__(home, programs.environment(minor) | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(home)})

    def boot(self, controller_flags):
        pki = self.pki
        self.sh(f"ip link add br0 type bridge; ip addr add {API_ADDRESS}/24 dev br0; ip link set br0 up")
        self.sh("ip link set br0 address 02:00:00:00:00:01")
        if self.is_dual_stack:
            self.sh(f"ip addr add {API_ADDRESS6}/64 dev br0 nodad")
        self.start("etcd", "etcd", f"--data-dir={self.home}/etcd", "--logger=zap", "--unsafe-no-fsync")
        self._issue_certificates()
        self.start(
            "apiserver",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={API_ADDRESS}",
            "--allow-privileged",
            "--authorization-mode=RBAC",
            f"--service-cluster-ip-range={self.service_range}",
            f"--client-ca-file={pki}/ca.crt",
            f"--tls-cert-file={pki}/apiserver.crt",
            f"--tls-private-key-file={pki}/apiserver.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={pki}/sa.pub",
            f"--service-account-signing-key-file={pki}/sa.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
            f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
        )
        wait_for(self.is_ready, "the API server")
        self.from_kubeadm = self._ask_kubeadm()
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false"]
        self.start(
            "controller",
            "kube-controller-manager",
            *common,
            f"--root-ca-file={pki}/ca.crt",
            f"--service-account-private-key-file={pki}/sa.key",
            *controller_flags,
        )
        self.start("scheduler", "kube-scheduler", *common, "--kube-api-qps=1000", "--kube-api-burst=1000")
        self.kubectl("create clusterrolebinding kubelet-api --clusterrole=system:kubelet-api-admin",
                     "--user=kube-apiserver-kubelet-client")  # fmt: skip

    def join(self, count):
        fresh = [Node(self, len(self.nodes) + 1 + offset) for offset in range(count)]
        self.nodes |= {node.name: node for node in fresh}
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.boot, fresh))
        wait_for(lambda: self.ready_nodes() >= set(self.nodes), "the nodes to be Ready")
        return fresh

    def leave(self, name):
        self.nodes.pop(name).close()
        shutil.rmtree(self.home / name)
        self.api("DELETE", f"/api/v1/nodes/{name}")
        self.api("DELETE", f"{CORE}/pods?fieldSelector=spec.nodeName={name}&gracePeriodSeconds=0")

    def close(self):
        for node in self.nodes.values():
            node.close()
        super().close()

    def kubeadm_config(self):
        version = f"kubeadm.k8s.io/{'v1beta4' if self.minor >= 31 else 'v1beta3'}"
        init = {
            "apiVersion": version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": API_ADDRESS},
            "nodeRegistration": {"name": "node1", "criSocket": "unix:///run/containerd/containerd.sock"},
        }
        cluster = {
            "apiVersion": version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{programs.RELEASES[self.minor]}",
            "imageRepository": "images.test",
            "certificatesDir": str(self.pki),
            "networking": {"podSubnet": self.pod_range, "serviceSubnet": self.service_range},
        }
        if self.minor >= 31:
            cluster["encryptionAlgorithm"] = "ECDSA-P256"  # the tests make thousands of TLS handshakes
        # With any other maxPerCore, kube-proxy resizes the machine-wide conntrack table.
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "conntrack": {"maxPerCore": 0},
        }
        return [init, cluster, proxy]

    def upgrade(self, minor):
        """The kube-proxy step of a real `kubeadm upgrade apply`, with what it looks for on a control-plane node."""
        version = f"v{programs.RELEASES[minor]}"
        kubeadm = programs.kubernetes(minor) / "kubeadm"
        endpoint = {"kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": f"{API_ADDRESS}:6443"}
        labels = {"component": "kube-apiserver", "tier": "control-plane"}
        container = {"name": "kube-apiserver", "image": f"kube-apiserver:{version}", "imagePullPolicy": "Never"}
        metadata = {"name": "kube-apiserver-node1", "annotations": endpoint, "labels": labels}
        self.api(
            "POST", f"{CORE}/pods", {"metadata": metadata, "spec": {"nodeName": "node1", "containers": [container]}}
        )
        self.kubectl(
            "annotate --overwrite node node1 kubeadm.alpha.kubernetes.io/cri-socket=unix:///run/containerd/containerd.sock"
        )
        config = f"--config {self.home}/kubeadm.yaml"
        (self.home / "upgrade.sh").write_text(f"""
            mount -t tmpfs tmpfs /run; mkdir /run/upper /run/work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
            kubeadm init phase kubeconfig kubelet {config}
            kubeadm init phase upload-config kubelet {config} --kubeconfig $KUBECONFIG
            {kubeadm} upgrade apply phase addon kube-proxy {version} --kubeconfig $KUBECONFIG""")
        try:
            self.sh(f"unshare -m sh -e {self.home}/upgrade.sh")
        finally:
            self.api("DELETE", f"{CORE}/pods/kube-apiserver-node1?gracePeriodSeconds=0")

    def _ask_kubeadm(self):
        """The DaemonSet and ConfigMaps that real kubeadm installs. Only the ServiceAccount and its permissions stay.

        No controller runs yet, so no pod is made just to be deleted.
        """
        for phase in ("upload-config kubeadm", "addon kube-proxy"):
            self.sh(f"kubeadm init phase {phase} --config {self.home}/kubeadm.yaml --kubeconfig {self.kubeconfig}")
        found = [self.daemonset(), self.configmap(), self.configmap("kubeadm-config")]
        for path in (f"{DAEMONSETS}/kube-proxy", f"{CORE}/configmaps/kube-proxy", f"{CORE}/configmaps/kubeadm-config"):
            self.api("DELETE", path)
        kept = ("name", "namespace", "labels", "annotations")
        return [o | {"metadata": {k: v for k, v in o["metadata"].items() if k in kept}, "status": {}} for o in found]

    def _issue_certificates(self):
        config = self.home / "kubeadm.yaml"
        admin = "super-admin" if self.minor >= 29 else "admin"
        config.write_text(yaml.safe_dump_all(self.kubeadm_config()))
        self.sh(f"""kubeadm init phase certs all --config {config}
                    kubeadm init phase kubeconfig {admin} --config {config} --kubeconfig-dir {self.home}
                    cp {self.home}/{admin}.conf {self.kubeconfig}""")
        self.tls = ssl.create_default_context(cafile=self.pki / "ca.crt")
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        user = yaml.safe_load(self.kubeconfig.read_text())["users"][0]["user"]
        for part, name in (("client-certificate-data", "admin.crt"), ("client-key-data", "admin.key")):
            (self.pki / name).write_bytes(base64.b64decode(user[part]))
        self.tls.load_cert_chain(self.pki / "admin.crt", self.pki / "admin.key")

    def popen(self, *command, env=None, **options):
        """Start a command of this machine's in the cluster's network."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with self.network():
            return subprocess.Popen(list(map(str, command)), env=self.environment | (env or {}), **(pipes | options))

    def kubectl(self, words, *more, stdin=None):
        process = self.popen("kubectl", "--namespace=kube-system", *words.split(), *more)
        out, err = process.communicate(stdin)
        if process.returncode:
            raise RuntimeError(f"kubectl {words} {more}: {out}{err}")
        return out

    def api(self, method, path, body=None):
        """A request as the administrator. An object that does not exist is None."""
        patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {"Content-Type": f"application/{patch if method == 'PATCH' else 'json'}", "User-Agent": "colleague"}
        with self.network(), closing(http.client.HTTPSConnection(API_ADDRESS, 6443, context=self.tls)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status == 404 and method in ("GET", "DELETE"):
            return None
        if response.status >= 300:
            raise ConnectionError(f"{method} {path}: {text}")
        return json.loads(text) if text.startswith("{") else text

    def is_ready(self):
        try:
            return self.api("GET", "/readyz") == "ok"
        except OSError:
            return False

    def describe(self):
        """Its main objects, and the daemons that have died, with their last words."""
        try:
            parts = [self.kubectl("get nodes,daemonsets,pods -o wide --request-timeout=10s")]
        except RuntimeError as error:
            parts = [str(error)]
        for host in (self, *self.nodes.values()):
            for name, daemon in host.daemons.items():
                if daemon.poll() is not None:
                    log = host.home / f"{name}.log"
                    parts.append(f"{host.home.name}: {name} ended with {daemon.returncode}\n{log.read_text()[-1000:]}")
        return "\n".join(parts)

    def ready_nodes(self):
        return {
            node["metadata"]["name"]
            for node in self.api("GET", "/api/v1/nodes")["items"]
            if any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"].get("conditions", []))
        }

    def daemonset(self, name="kube-proxy"):
        return self.api("GET", f"{DAEMONSETS}/{name}")

    def configmap(self, name="kube-proxy"):
        return self.api("GET", f"{CORE}/configmaps/{name}")

    def pods(self):
        """kube-proxy's pods by node."""
        found = self.api("GET", f"{CORE}/pods?labelSelector=k8s-app=kube-proxy")["items"]
        return {pod["spec"].get("nodeName"): pod for pod in found}
