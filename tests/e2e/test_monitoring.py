"""`export monitor`, with real Prometheus."""

import json
import re
import subprocess
from contextlib import contextmanager

import yaml

from tests.harness import programs
from tests.harness.node import API_ADDRESS
from tests.harness.sandbox import wait_for

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@contextmanager
def prometheus(cluster, folder, config):
    """It finds the API server as it would in a pod, so that the job runs as it was exported."""
    cluster.kubectl("create serviceaccount prometheus")
    cluster.kubectl("create clusterrole prometheus --verb=list,watch --resource=pods,nodes,services,endpoints")
    cluster.kubectl(
        "create clusterrolebinding prometheus --clusterrole=prometheus --serviceaccount=kube-system:prometheus"
    )
    (folder / "token").write_text(cluster.kubectl("create token prometheus").strip())
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config | {"global": {"scrape_interval": "1s"}}))
    script = f"""mount -t tmpfs tmpfs /run; mkdir -p {ACCOUNT}; cp {folder}/token {cluster.pki}/ca.crt {ACCOUNT}
        exec {programs.tool("prometheus")} --config.file={folder}/prometheus.yaml --storage.tsdb.path={folder}/data \\
          --web.listen-address=127.0.0.1:9090 >{folder}/log 2>&1"""
    server = {"KUBERNETES_SERVICE_HOST": API_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    process = cluster.popen("unshare", "-m", "sh", "-ec", script, env=server)
    try:
        yield
    finally:
        process.kill()
        process.communicate()
        print((folder / "log").read_text()[-3000:])
        cluster.kubectl("delete serviceaccount,clusterrole,clusterrolebinding prometheus")


def stand_in_for_the_operator(name, role, relabelings):
    """The operator does not run here. Like it, this makes a job of a monitor's relabelings."""
    rules = [{re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", k): v for k, v in rule.items()} for rule in relabelings]
    rules.append({"target_label": "monitor", "replacement": name})
    return {"job_name": name, "kubernetes_sd_configs": [{"role": role}], "relabel_configs": rules}


def test_prometheus_scrapes_every_node_with_each_export(cluster, kproxy, tmp_path):
    assert "set-arg metrics-bind-address=0.0.0.0:10249" in kproxy.refuses("export monitor").err
    kproxy("set-arg metrics-bind-address=0.0.0.0:19249")
    config = yaml.safe_load(kproxy("export monitor --kind scrape").out)
    pods = yaml.safe_load(kproxy("export monitor").out)["spec"]
    assert yaml.safe_load(kproxy("export monitor --labels release=p").out)["metadata"]["labels"]["release"] == "p"
    service, monitor = yaml.safe_load_all(kproxy("export monitor --kind service").out)
    assert pods["selector"] == cluster.daemonset()["spec"]["selector"]
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    (endpoint,) = monitor["spec"]["endpoints"]
    assert [port["name"] for port in service["spec"]["ports"]] == [endpoint["port"]]
    config["scrape_configs"] += [
        stand_in_for_the_operator("pod", "pod", pods["podMetricsEndpoints"][0]["relabelings"]),
        stand_in_for_the_operator("service", "endpoints", endpoint["relabelings"]),
    ]

    def scraped():
        page = cluster.fetch("127.0.0.1", 9090, "/api/v1/query?query=kubeproxy_sync_proxy_rules_last_timestamp_seconds")
        series = [each["metric"] for each in json.loads(page)["data"]["result"]] if page and page[0] == "{" else []
        return {(each.get("monitor"), each["job"], each["node"], each["instance"]) for each in series}

    expected = {
        (kind, "kube-proxy", node.name, f"{node.address}:19249")
        for kind in (None, "pod", "service")
        for node in cluster.nodes.values()
    }
    cluster.kubectl("create -f -", stdin=json.dumps(service))
    try:
        with prometheus(cluster, tmp_path, config):
            wait_for(lambda: len(scraped()) >= len(expected), "Prometheus to scrape every node")
            assert scraped() == expected
    finally:
        cluster.kubectl("delete -f -", stdin=json.dumps(service))


def test_promtool_accepts_the_alerts_and_each_fires_on_its_trouble(capable, binary, tmp_path):
    def export(*words):
        return subprocess.run([binary, "export", "monitor", *words], capture_output=True, text=True, check=True).stdout

    def series(name, node, values):
        return {"series": f'{name}{{job="kube-proxy",node="{node}"}}', "values": values}

    def firing(*troubles):
        query = 'count by (alertname, node, team) (ALERTS{alertstate="firing"})'
        samples = [{"labels": f'{{alertname="{name}",team="{{{{net",{node}}}', "value": 1} for name, node in troubles]
        return [{"expr": query, "eval_time": "40m", "exp_samples": samples}]

    rules = export("--kind", "alerts", "--labels", "team={{net")
    (tmp_path / "rules.yaml").write_text(rules)
    sync = "kubeproxy_sync_proxy_rules"
    inputs = [
        series("up", "well", "1x40"),
        series(f"{sync}_iptables_restore_failures_total", "well", "3x40"),
        series(f"{sync}_duration_seconds_sum", "well", "0+1x40"),
        series(f"{sync}_duration_seconds_count", "well", "0+2x40"),
        series("up", "down", "0x40"),
        series(f"{sync}_iptables_restore_failures_total", "old", "0+1x40"),
        series(f"{sync}_nftables_sync_failures_total", "new", "0+1x40"),
        series(f"{sync}_duration_seconds_sum", "slow", "0+30x40"),
        series(f"{sync}_duration_seconds_count", "slow", "0+2x40"),
    ]
    troubles = {"down": "Down", "old": "SyncsFailing", "new": "SyncsFailing", "slow": "SyncsSlow"}
    expected = firing(*((f"KubeProxy{alert}", f'node="{node}"') for node, alert in troubles.items()))
    cases = [
        {"interval": "1m", "input_series": inputs, "promql_expr_test": expected},
        {"interval": "1m", "input_series": [], "promql_expr_test": firing(("KubeProxyAbsent", ""))},
    ]
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases}))
    for words in (["check", "rules", "rules.yaml"], ["test", "rules", "cases.yaml"]):
        subprocess.run([programs.promtool(), *words], cwd=tmp_path, check=True)
    for_operator = yaml.safe_load(export("--kind", "prometheusrule", "--labels", "release=p"))
    assert for_operator["metadata"]["labels"]["release"] == "p"
    assert for_operator["spec"] == yaml.safe_load(export("--kind", "alerts"))
