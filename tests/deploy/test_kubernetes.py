"""The chart and KServe's objects in a real API server, with Kubernetes's own controllers."""

import itertools
import json

import pytest
import yaml
from chart import CHART, FULL, MONITORED, OPEN, render
from control_plane import control_plane, eventually
from programs import DEPLOY, FailedError

CRDS = {
    "servicemonitors.monitoring.coreos.com",
    "prometheusrules.monitoring.coreos.com",
    "servingruntimes.serving.kserve.io",
    "inferenceservices.serving.kserve.io",
}
NUMBERS = itertools.count(1)
SERVERS, PROXIES = (f"app.kubernetes.io/component={each}" for each in ("server", "proxy"))

#: What the other sets of values leave alone.
TUNED = {
    **OPEN,
    "fullnameOverride": "tensors",
    "image": {"repository": "team/tensord", "tag": "1.0", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "pull"}],
    "replicas": 3,
    "resources": None,
    "gpu": {"count": 1, "resourceName": "nvidia.com/mig-1g.10gb"},
    "flags": {"otlp-endpoint": "http://otel:4317", "log-format": None},
    "env": [{"name": "OTEL_SERVICE_NAME", "value": "tensors"}],
    "models": {"volume": {"emptyDir": {}}, "subPath": "live"},
    "initContainers": [
        {
            "name": "fetch",
            "image": "fetch",
            "volumeMounts": [{"name": "models", "mountPath": "/models"}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
    ],
    "rollout": {"maxSurge": 0, "maxUnavailable": "50%"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "1"}},
    "proxy": {"enabled": True, "nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "scrapers": []},
    "podAnnotations": {"a": "true"},
    "podLabels": {"a": "1"},
    "nodeSelector": {"a": "b"},
    "tolerations": [{"key": "a", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "priorityClassName": "system-cluster-critical",
    "serviceAccountName": "default",
    "userId": None,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def namespace(cluster):
    """A new one that enforces the restricted Pod Security Standard."""
    name = f"test-{next(NUMBERS)}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    made = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    cluster.kubectl("create", "-f-", stdin=json.dumps(made))
    eventually(lambda: cluster.list(name, "serviceaccounts"), "it has its service account")
    return name


@pytest.fixture(scope="module")
def crds(cluster, pytestconfig):
    if (folder := pytestconfig.getoption("--crds")) is None:
        pytest.skip(f"needs --crds=FOLDER, with the definitions of {', '.join(sorted(CRDS))}")
    cluster.kubectl("--warnings-as-errors=false", "create", "-f", folder)
    eventually(
        lambda: set(cluster.kubectl("api-resources", "-o=name").split()) >= CRDS, "they serve"
    )


def validate(cluster, namespace, objects):
    """Fails for an unknown field, a refused value or a warning."""
    items = [each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in objects]
    flags = ["--dry-run=server", "--validate=strict", "-f-"]
    cluster.kubectl("create", *flags, stdin=yaml.dump_all(items))


def await_pods(cluster, namespace, selector, count):
    def pods():
        found = cluster.list(namespace, "pods", selector)
        return len(found) == count and [each["metadata"]["name"] for each in found]

    return sorted(eventually(pods, f"{count} pods of {selector} are admitted"))


def report(cluster, namespace, pod, ready):
    """Says of a pod what its kubelet would. Nothing connects to the address."""
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"phase": "Running", "podIP": f"192.0.2.{next(NUMBERS)}", "conditions": conditions}
    flags = ["-n", namespace, "--subresource=status", "--type=merge"]
    cluster.kubectl("patch", "pod", pod, *flags, "-p", json.dumps({"status": status}))


@pytest.mark.parametrize(
    ("values", "servers"), [(OPEN, 2), (FULL, 1), (TUNED, 3)], ids=["least", "full", "tuned"]
)
def test_a_release_installs_and_its_pods_are_admitted(cluster, namespace, values, servers):
    validate(cluster, namespace, render(values).values())
    cluster.helm(namespace, "install", "tensord", CHART, values=values)
    await_pods(cluster, namespace, SERVERS, servers)
    if "proxy" in values:
        await_pods(cluster, namespace, PROXIES, 2)
    claims = [each["metadata"]["name"] for each in cluster.list(namespace, "pvc")]
    assert claims == (["data-tensord-0"] if "data" in values else [])


def test_the_longest_name_gets_its_pods(cluster, namespace):
    cluster.helm(namespace, "install", "a" * 53, CHART, values=FULL)
    await_pods(cluster, namespace, SERVERS, 1)


def test_a_release_can_be_upgraded_to_every_part_and_back(cluster, namespace):
    def kinds():
        found = cluster.list(namespace, "deployments,statefulsets,hpa")
        return {(each["kind"], each["metadata"]["name"]) for each in found}

    cluster.helm(namespace, "install", "tensord", CHART, values=OPEN)
    cluster.helm(namespace, "upgrade", "tensord", CHART, values=FULL)
    assert kinds() == {
        ("StatefulSet", "tensord"),
        ("HorizontalPodAutoscaler", "tensord"),
        ("Deployment", "tensord-proxy"),
    }
    cluster.helm(namespace, "rollback", "tensord")
    assert kinds() == {("Deployment", "tensord")}


def test_services_and_the_budget_follow_readiness(cluster, namespace):
    values = {**OPEN, "replicas": 3, "proxy": {"enabled": True, "replicas": 1}}
    cluster.helm(namespace, "install", "tensord", CHART, values=values)
    *ready, loading = await_pods(cluster, namespace, SERVERS, 3)
    proxies = await_pods(cluster, namespace, PROXIES, 1)
    # A pod is an endpoint only once it has a node.
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}
    cluster.kubectl("create", "-f-", stdin=json.dumps(node))
    for pod in (*ready, loading, *proxies):
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}}
        binding["target"] = node["metadata"]
        cluster.kubectl("create", "-n", namespace, "-f-", stdin=json.dumps(binding))
        report(cluster, namespace, pod, pod != loading)

    def endpoints(service):
        slices = cluster.list(namespace, "endpointslices", f"kubernetes.io/service-name={service}")
        return sorted(
            endpoint["targetRef"]["name"]
            for each in slices
            for endpoint in each["endpoints"] or ()
            if endpoint["conditions"]["ready"]
            and {"grpc": 50051}.items() <= {p["name"]: p["port"] for p in each["ports"]}.items()
        )

    def await_budget(healthy, allowed):
        def holds():
            (budget,) = cluster.list(namespace, "pdb", SERVERS)
            found = budget["status"]
            return (found["currentHealthy"], found["disruptionsAllowed"]) == (healthy, allowed)

        eventually(holds, f"the budget counts {healthy} pods and allows {allowed}")

    def evict(pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
        cluster.kubectl("create", f"--raw={path}", "-f-", stdin=json.dumps(body))

    eventually(lambda: endpoints("tensord") == proxies, "clients reach the proxy")
    eventually(lambda: endpoints("tensord-headless") == ready, "only ready replicas are listed")
    await_budget(2, 0)
    with pytest.raises(FailedError, match="disruption budget"):
        evict(ready[0])
    report(cluster, namespace, loading, True)
    await_budget(3, 1)
    evict(ready[0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tolerations": [{"keys": "a"}]}, "unknown field"),
        ({"models": {"volume": {"hostPath": {"path": "/models"}}}}, "restricted volume types"),
    ],
)
def test_these_checks_can_fail(cluster, namespace, change, words):
    with pytest.raises(FailedError, match=words):
        validate(cluster, namespace, render(OPEN | change).values())


def kserve(name):
    return yaml.safe_load((DEPLOY / "kserve" / name).read_text())


def test_the_serving_runtimes_container_makes_a_restricted_pod(cluster, namespace):
    spec = {"containers": kserve("serving-runtime.yaml")["spec"]["containers"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    validate(cluster, namespace, [pod])


@pytest.mark.usefixtures("crds")
def test_custom_objects_fit_their_definitions(cluster, namespace):
    cluster.helm(namespace, "install", "tensord", CHART, values=MONITORED)
    objects = [each for each in render(MONITORED).values() if "coreos" in each["apiVersion"]]
    objects += [kserve("serving-runtime.yaml"), kserve("inference-service.yaml")]
    assert len(objects) == len(CRDS)
    for each in objects:
        renamed = each | {"metadata": {"name": "checked"}}
        validate(cluster, namespace, [renamed])
        with pytest.raises(FailedError, match="unknown field"):
            validate(cluster, namespace, [renamed | {"spec": each["spec"] | {"typo": 1}}])
