"""The queries of the dashboard, the alerts and the autoscaler, put to a real Prometheus that
scrapes a loaded server with emulated GPUs and an idle one."""

import contextlib
import itertools
import json
import math
import re
import time
import urllib.parse

import grpc
import numpy as np
import pytest
import yaml
from chart import FULL, render
from programs import DEPLOY, answers, free_port, http, running

import tensord
import wire
from harness import PATIENCE, Server, wait_until, with_free_ports
from model_folder import times, write
from tensord import Graph, Node, Ref

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/tensord.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
TARGETS = [(title, i) for title, panel in PANELS.items() for i in range(len(panel["targets"]))]
(ALERTS,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]

#: No batch fails here.
ZERO = {("Runs that were batched", 1)}
JOINED = 4


class Prometheus:
    def __init__(self, address):
        self.address = address
        self.time = None

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with http.open(url, timeout=PATIENCE) as reply:
            return json.load(reply)["data"]

    def query(self, text):
        """Returns the labels and the value of each series."""
        found = self.get("query", query=text, time=self.time or time.time())["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    def panel(self, title, index=0, instance=".+"):
        """Fills in the variables as Grafana does."""
        text = PANELS[title]["targets"][index]["expr"]
        return self.query(text.replace("$__rate_interval", "2m").replace("$instance", instance))

    def await_scrape(self):
        now = time.time()
        scraped = f"timestamp(up) > {now} and up == 1"
        wait_until(lambda: time.sleep(0.1) or len(self.query(scraped)) == 2, "both are scraped")


@contextlib.contextmanager
def crowded(server):
    """While this lasts, an endless run holds the one thread, and runs wait to be joined."""

    def start(**fields):
        return server.stub.Run.future(wire.request(device="cpu", **fields), PATIENCE)

    def await_metric(name, value):
        wait_until(lambda: server.metrics()(name) == value, f"{name} is {value}")

    endless = start(op="embedding_bag", inputs=[{"ref": "ones"}, {"ref": "zeros"}], encoding="text")
    try:
        await_metric("tensord_queue_depth", 1)
        calls = []
        for count in range(1, JOINED + 1):
            calls.append(start(program="p", inputs=[np.zeros((1, 400), np.int64)]))
            await_metric("tensord_batch_waiting_runs", count)
        yield
    finally:
        endless.cancel()
    for call in calls:
        call.result()


def load(server):
    """One round of every kind of work that a panel shows."""
    client = server.client
    client.put("w", np.ones((50, 256), np.float32), device="cpu", durable=True)
    client.put("g", np.ones((50, 256), np.float32), device="cuda:0")
    client.put("ones", np.ones((1, 1 << 20), np.float16), device="cpu")
    client.put("zeros", np.zeros((1, 1 << 20), np.int32), device="cpu")
    for device in ("cpu", "cuda:0", "cuda:1"):
        client.run("lookup_table", Ref("g"), [1, 2], device=device)
        client.run("relu", np.ones(1 << 15, np.float32), device=device)
    with pytest.raises(tensord.InvalidArgumentError):
        client.run("lookup_table", Ref("w"), [99], device="cpu")

    nodes = [Node("lookup_table", ["w", "ids"], "rows"), Node("tanh", "rows", "y")]
    client.load("p", Graph("ids", nodes, constants={"w": Ref("w")}), device="cpu", max_batch=32)
    with crowded(server), pytest.raises(tensord.UnavailableError, match="--max-requests"):
        client.run("relu", [1.0], device="cpu")


@pytest.fixture(scope="module")
def prometheus(bin_dir, tmp_path_factory):
    """Has scraped two rounds of load, and answers for a moment at which runs waited."""
    folder = tmp_path_factory.mktemp("monitoring")
    write(folder / "models/sound.onnx", times(2))
    write(folder / "models/broken.onnx", "no model")
    flags = ["--threads=1", "--time-slice=1h", "--max-backlog=1h", f"--max-requests={JOINED + 1}"]
    flags += [f"--model-dir={folder}/models", f"--data-dir={folder}/data"]
    with contextlib.ExitStack() as stack:
        busy = stack.enter_context(Server(bin_dir / "tensord-emulated", with_free_ports(flags)))
        idle = stack.enter_context(Server(bin_dir / "tensord", with_free_ports(["--devices=cpu"])))
        wait_until(lambda: busy.health() == "SERVING", "the models have loaded")

        # The shipped configuration, but faster, and with the labels that a ServiceMonitor adds.
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        config["rule_files"] = [str(DEPLOY / "prometheus" / each) for each in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [server.metrics_address], "labels": {"namespace": "ml", "pod": name}}
            for name, server in (("busy", busy), ("idle", idle))
        ]
        (folder / "prometheus.yml").write_text(yaml.dump(config))
        found = Prometheus(f"127.0.0.1:{free_port()}")
        found.busy, found.idle = busy, idle
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
        flags += [f"--web.listen-address={found.address}"]
        stack.enter_context(running(folder / "log", "prometheus", *flags))
        wait_until(lambda: answers(f"http://{found.address}/-/ready"), "Prometheus is ready")

        for _ in range(2):
            load(busy)
            found.await_scrape()
        with crowded(busy):
            found.await_scrape()
            found.time = time.time()
        yield found


def by(label, series):
    return {labels[label]: value for labels, value in series}


def test_panels_have_their_own_ids_and_places():
    panels = DASHBOARD["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) == 23


@pytest.mark.parametrize(("title", "index"), TARGETS)
def test_a_query_has_data_and_a_legend_for_each_line(prometheus, title, index):
    series = prometheus.panel(title, index)
    values = [value for _, value in series if not math.isnan(value)]
    assert values
    assert (max(values) == 0) == ((title, index) in ZERO)
    assert all(0 <= value < math.inf for value in values)
    legend = PANELS[title]["targets"][index]["legendFormat"]
    names = {re.sub(r"\{\{(\w+)\}\}", lambda key, of=of: of[key[1]], legend) for of, _ in series}
    assert len(names) == len(series)


def test_panels_show_what_was_done(prometheus):
    def only(title, index=0):
        ((_, value),) = prometheus.panel(title, index)
        return value

    assert (only("Servers up"), only("Broken models")) == (2, 1)
    assert only("Batch size") == pytest.approx(JOINED)
    assert only("Waiting and running", 1) == JOINED
    errors = by("code", prometheus.panel("Errors by code"))
    assert set(errors) == {"INVALID_ARGUMENT", "UNAVAILABLE", "CANCELLED"}
    assert set(by("op", prometheus.panel("Runs by operator"))) == {"lookup_table", "relu", "graph"}
    assert set(by("device", prometheus.panel("GPU busy"))) == {"cuda:0", "cuda:1"}
    assert min(by("direction", prometheus.panel("GPU copies")).values()) > 0


def test_choosing_a_server_leaves_the_others_out(prometheus):
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "instance")
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    choices = prometheus.get(f"label/{label}/values", **{"match[]": selector})
    assert set(choices) == {prometheus.busy.metrics_address, prometheus.idle.metrics_address}
    for title, index in TARGETS:
        assert not any(value for _, value in prometheus.panel(title, index, "none")), title
    assert prometheus.panel("Broken models", instance=prometheus.idle.metrics_address) == [({}, 0)]


@pytest.mark.parametrize("rule", ALERTS["rules"], ids=lambda rule: rule["alert"])
def test_an_alert_reads_metrics_that_exist(prometheus, rule):
    for selector in re.findall(r"\w+\{[^}]*\}", rule["expr"]):
        # A code has no series before it has occurred.
        assert prometheus.query(re.sub(r', code=~?"[^"]*"', "", selector)), selector
    for codes in re.findall(r'code=~?"([^"]*)"', rule["expr"]):
        assert set(codes.split("|")) <= {code.name for code in grpc.StatusCode}


def test_the_broken_model_and_the_refused_runs_raise_their_alerts(prometheus):
    def raised():
        alerts = prometheus.get("alerts")["alerts"]
        return {(each["labels"]["alertname"], each["labels"].get("pod")) for each in alerts}

    expected = {("TensordModelBroken", "busy"), ("TensordOverloaded", "busy")}
    # On a slow machine the queue's alert may be right too.
    wait_until(
        lambda: raised() - {("TensordSlowQueue", "busy")} == expected, "just these are raised"
    )


def test_the_adapters_rule_gives_the_autoscaler_each_pods_mean_wait(prometheus):
    values = yaml.safe_load((DEPLOY / "helm/prometheus-adapter-values.yaml").read_text())
    (rule,) = values["rules"]["custom"]
    wanted = render(FULL)["HorizontalPodAutoscaler/tensord"]["spec"]["metrics"][0]
    assert wanted["pods"]["metric"]["name"] == rule["name"]["as"]
    (name,) = {
        each["__name__"] for each in prometheus.get("series", **{"match[]": rule["seriesQuery"]})
    }
    assert re.search(rule["name"]["matches"], name)

    fields = {"Series": name, "LabelMatchers": 'namespace="ml",pod=~"busy|idle"', "GroupBy": "pod"}
    waits = by(
        "pod",
        prometheus.query(re.sub(r"<<\.(\w+)>>", lambda key: fields[key[1]], rule["metricsQuery"])),
    )
    assert waits["idle"] == 0
    means = by("device", prometheus.panel("Queue time"))
    assert 0 < min(means.values()) < waits["busy"] < max(means.values())


def test_the_metrics_have_the_content_type_that_prometheus_3_demands(prometheus):
    with http.open(f"http://{prometheus.idle.metrics_address}/metrics", timeout=PATIENCE) as reply:
        assert reply.headers["Content-Type"].startswith("text/plain")
