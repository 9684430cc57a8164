"""Renders the Helm chart."""

import functools
import json

import yaml
from programs import DEPLOY, run

CHART = DEPLOY / "helm/tensord"

OPEN = {"auth": {"none": True}}
MODELS = {"models": {"volume": {"persistentVolumeClaim": {"claimName": "m", "readOnly": True}}}}
#: Every part of the chart that needs no CRD.
FULL = {
    **MODELS,
    "auth": {"tokenSecret": "token", "tokenFileSecret": "tokens"},
    "tls": {"secret": "server", "clientSecret": "client"},
    "gpu": {"count": 2},
    "data": {"enabled": True},
    "proxy": {"enabled": True},
    "autoscaling": {"enabled": True},
    "monitoring": {"dashboard": True},
}
MONITORED = {**FULL, "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}


@functools.cache
def _template(values, release, chart):
    flags = ["--namespace", "ml", "--values", "-"]
    return run("helm", "template", release, chart, *flags, stdin=values)


def render(values, release="tensord", chart=CHART):
    """Returns the objects of a release in the namespace "ml", by "Kind/name"."""
    text = _template(json.dumps(values), release, chart)
    objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]
    found = {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
    assert len(found) == len(objects), "two objects have one name"
    return found


def workload(objects, name="tensord"):
    return objects.get(f"StatefulSet/{name}") or objects[f"Deployment/{name}"]


def pod(objects, name="tensord"):
    return workload(objects, name)["spec"]["template"]["spec"]


def container(objects, name="tensord"):
    (only,) = pod(objects, name)["containers"]
    return only


def flags_of(arguments):
    return dict(argument.removeprefix("--").partition("=")[::2] for argument in arguments)
