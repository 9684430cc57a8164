"""What the Helm chart renders, and what it refuses."""

import re

import pytest
import yaml
from chart import CHART, FULL, MONITORED, OPEN, container, flags_of, pod, render, workload
from programs import DEPLOY, FailedError, run

from harness import ROOT

pytestmark = pytest.mark.quick


def test_helm_lints_it():
    run("helm", "lint", "--strict", CHART, "--values", "-", stdin=yaml.dump(MONITORED))


def test_it_has_the_version_of_the_project():
    version = re.search(r"project\(tensord VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version[1]


def test_its_archive_holds_the_files_that_it_links_to(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    (archive,) = tmp_path.iterdir()
    objects = render(MONITORED, chart=archive)
    assert objects == render(MONITORED)
    for name, key, source in (
        ("tensord-proxy", "haproxy.cfg", "proxy/haproxy.cfg"),
        ("tensord-dashboard", "tensord.json", "grafana/dashboards/tensord.json"),
    ):
        assert objects[f"ConfigMap/{name}"]["data"][key] == (DEPLOY / source).read_text()


def test_gpus_choose_the_image_the_devices_and_the_nodes():
    cpu, gpu = container(render(OPEN)), container(render(FULL))
    assert (cpu["image"], flags_of(cpu["args"])["devices"]) == ("tensord:cpu", "cpu")
    assert (gpu["image"], flags_of(gpu["args"])["devices"]) == ("tensord:latest", "cuda")
    assert cpu["resources"]["limits"] == {"cpu": 4, "memory": "8Gi"}
    assert gpu["resources"]["limits"] == {"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": 2}
    assert [each["key"] for each in pod(render(FULL))["tolerations"]] == ["nvidia.com/gpu"]


@pytest.mark.parametrize(("data", "longest"), [(False, 20 + 100), (True, 20 + 100 + 100)])
def test_the_grace_period_outlasts_the_drain(data, longest):
    drain = {"delaySeconds": 20, "timeoutSeconds": 100}
    objects = render({**FULL, "drain": drain, "data": {"enabled": data}})
    flags = flags_of(container(objects)["args"])
    assert (flags["drain-delay"], flags["drain-timeout"]) == ("20s", "100s")
    assert longest < pod(objects)["terminationGracePeriodSeconds"] <= longest + 10

    config = objects["ConfigMap/tensord-proxy"]["data"]["haproxy.cfg"]
    hard_stop = int(re.search(r"^ *hard-stop-after (\d+)s$", config, re.MULTILINE)[1])
    sleep = container(objects, "tensord-proxy")["lifecycle"]["preStop"]["exec"]["command"]
    assert sleep == ["sleep", "20"]
    assert pod(objects, "tensord-proxy")["terminationGracePeriodSeconds"] > 20 + hard_stop


@pytest.mark.parametrize(("values", "kind"), [({}, "StatefulSet"), ({"data": {}}, "Deployment")])
def test_the_autoscaler_alone_sets_the_replicas(values, kind):
    objects = render({**FULL, **values})
    target = objects["HorizontalPodAutoscaler/tensord"]["spec"]["scaleTargetRef"]
    assert target["kind"] == kind
    assert "replicas" not in objects[f"{kind}/{target['name']}"]["spec"]
    assert workload(render(OPEN))["spec"]["replicas"] == 2


def test_the_proxy_looks_up_the_headless_service_and_has_room_for_all():
    objects = render({**FULL, "autoscaling": {"enabled": True, "maxReplicas": 100}})
    env = {each["name"]: each["value"] for each in container(objects, "tensord-proxy")["env"]}
    assert env["PROXY_REPLICAS"] == "tensord-headless.ml.svc.cluster.local"
    assert int(env["PROXY_MAX_REPLICAS"]) > 100
    assert objects["Service/tensord-headless"]["spec"]["clusterIP"] == "None"
    config = objects["ConfigMap/tensord-proxy"]["data"]["haproxy.cfg"]
    assert set(env) <= set(re.findall(r'"\$(PROXY_\w+)"', config))


def test_an_empty_list_of_peers_lets_nobody_in():
    objects = render({**FULL, "networkPolicy": {"clients": [], "scrapers": []}})
    assert not objects["NetworkPolicy/tensord-proxy"]["spec"]["ingress"]
    (rule,) = objects["NetworkPolicy/tensord"]["spec"]["ingress"]
    proxies = workload(objects, "tensord-proxy")["spec"]["selector"]
    assert rule == {"ports": [{"port": "grpc"}], "from": [{"podSelector": proxies}]}


def test_each_pod_is_scraped_once_under_the_job_that_the_rules_select():
    objects = render(MONITORED)
    monitor = objects["ServiceMonitor/tensord"]["spec"]
    (endpoint,) = monitor["endpoints"]
    (needed,) = monitor["selector"]["matchExpressions"]
    jobs = {}
    for key, each in objects.items():
        labels = each["metadata"]["labels"]
        if key.startswith("Service/") and needed["key"] in labels:
            assert monitor["selector"]["matchLabels"].items() <= labels.items()
            assert endpoint["port"] in [port["name"] for port in each["spec"]["ports"]]
            jobs[each["metadata"]["name"]] = labels[monitor["jobLabel"]]
    assert jobs == {"tensord-headless": "tensord", "tensord-proxy": "tensord-proxy"}


def test_the_longest_release_has_names_that_fit():
    objects = render(MONITORED, release="a" * 53)
    assert max(len(each["metadata"]["name"]) for each in objects.values()) <= 63


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"auth": {}}, "say who may call"),
        ({"auth": {"none": True, "tokenSecret": "a"}}, "auth.none cannot stand beside"),
        ({"auth": {}, "tls": {"clientSecret": "a"}}, "need tls.secret"),
        ({"flags": {"token": "a"}}, "flags.token is the chart's to set: use auth.tokenSecret"),
        ({"flags": {"drain-timeout": "9m"}}, "use drain.timeoutSeconds"),
        ({"flags": {"--threads": 2}}, "--threads"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "set gpu.count"),
        ({"models": {"subPath": "a"}}, "needs models.volume"),
        ({"models": {"volume": {"claimName": "a"}}}, "/models/volume/claimName"),
        ({"podLabels": {"app.kubernetes.io/name": "a"}}, "podLabels cannot change"),
        ({"monitoring": {"alerts": True}}, "needs monitoring.serviceMonitor"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "is above"),
        ({"autoscaling": {"enabled": True, "queueMilliseconds": 0, "cpuPercent": 0}}, "a target"),
        ({"autoscaling": {"enabled": True}, "resources": None}, "needs resources.requests.cpu"),
        ({"replicaCount": 3}, "'replicaCount' not allowed"),
        ({"replicas": None}, "missing property 'replicas'"),
        ({"gpu": {"count": -1}}, "/gpu/count"),
        ({"drain": {"delaySeconds": "10s"}}, "/drain/delaySeconds.*want integer"),
        ({"data": {"size": "20GB"}}, "/data/size"),
    ],
)
def test_a_mistake_is_named(values, words):
    with pytest.raises(FailedError, match=words):
        render({**OPEN, **values})
