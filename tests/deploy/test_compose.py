"""What Docker Compose makes of deploy/compose.yaml, and a real server that is started so."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from chart import flags_of
from local_container import LocalContainer
from programs import DEPLOY, FailedError, run

import tensord
from harness import PATIENCE, ROOT, Server, wait_until
from model_folder import X, factor_of, times, write
from token_holders import token_of

TOKEN = token_of("shared")
SECRETS = {"TENSORD_TOKEN": TOKEN, "GRAFANA_PASSWORD": token_of("grafana")}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def services(*overrides, **env):
    files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *overrides)]
    text = run("docker-compose", *files, "config", "--format=json", env=SECRETS | env)
    return json.loads(text)["services"]


def source_of(service, path):
    """The file on the host that the service sees at `path`."""
    (volume,) = (each for each in service["volumes"] if Path(path).is_relative_to(each["target"]))
    return Path(volume["source"], Path(path).relative_to(volume["target"]))


@pytest.mark.parametrize("variable", SECRETS)
def test_there_is_no_default_secret(variable):
    with pytest.raises(FailedError, match=f"{variable} is missing a value: set it"):
        services(**{variable: ""})


def test_ports_are_on_loopback_unless_asked():
    def published(found):
        ports = [port for service in found.values() for port in service["ports"]]
        return {port["target"]: (port["host_ip"], port["published"]) for port in ports}

    default = {port: ("127.0.0.1", str(port)) for port in (50051, 9090, 3000)}
    assert published(services()) == default
    wide = published(services(TENSORD_PUBLISH="0.0.0.0:7000"))
    assert wide == default | {50051: ("0.0.0.0", "7000")}


def test_the_three_services_find_each_other_and_their_files():
    found = services()
    prometheus, grafana = found["prometheus"], found["grafana"]
    config = yaml.safe_load(source_of(prometheus, "/etc/prometheus/prometheus.yml").read_text())
    (job,) = config["scrape_configs"]
    port = re.search(r"TENSORD_METRICS_LISTEN=0\.0\.0\.0:(\d+)", DOCKERFILE)[1]
    assert job["static_configs"] == [{"targets": [f"tensord:{port}"]}]

    def provisioned(kind):
        (file,) = source_of(grafana, f"/etc/grafana/provisioning/{kind}").iterdir()
        return yaml.safe_load(file.read_text())

    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    (provider,) = provisioned("dashboards")["providers"]
    home = source_of(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert list(source_of(grafana, provider["options"]["path"]).iterdir()) == [home]


def test_the_gpu_variant_asks_for_gpus():
    service = services("compose.gpu.yaml")["tensord"]
    (request,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert request == {"driver": "nvidia", "count": -1, "capabilities": ["gpu"]}
    assert (service["image"], service["build"]["target"]) == ("tensord", "cuda")


@pytest.mark.parametrize(
    ("overrides", "program", "device"),
    [((), "tensord", "cpu"), (("compose.gpu.yaml",), "tensord-emulated", "cuda:0")],
)
def test_the_server_starts_as_compose_says(bin_dir, tmp_path, overrides, program, device):
    write(tmp_path / "models/double.onnx", times(2))
    service = services(*overrides, TENSORD_MODELS=str(tmp_path / "models"))["tensord"]
    assert Path(service["build"]["context"]) == ROOT
    assert re.search(rf"^FROM \S+ AS {service['build']['target']}$", DOCKERFILE, re.MULTILINE)
    minutes, seconds = map(
        int, re.fullmatch(r"(\d+)m(\d+)s", service["stop_grace_period"]).groups()
    )
    assert 60 * minutes + seconds > 2 * int(flags_of(service["command"])["drain-timeout"][:-1])

    # A bind's source is absolute, and a volume's is a name.
    mounts = {volume["target"]: tmp_path / volume["source"] for volume in service["volumes"]}
    local = LocalContainer(bin_dir, mounts, {"grpc": service["ports"][0]["target"], "m": 9464})
    of_image = dict(re.findall(r"\b(TENSORD_\w*LISTEN)=(\S+)", DOCKERFILE))
    env = {
        name: local.translate(text) for name, text in (of_image | service["environment"]).items()
    }
    for is_first in (True, False):
        with (
            Server(bin_dir / program, map(local.translate, service["command"]), env) as server,
            tensord.connect(local.address("grpc"), token=TOKEN, timeout=PATIENCE) as client,
        ):
            wait_until(lambda: server.health() == "SERVING", "the models have loaded")
            assert factor_of(client, "double") == 2
            if is_first:
                client.put("w", X, device=device, durable=True)
            np.testing.assert_array_equal(client.get("w"), X)
            with pytest.raises(tensord.UnauthenticatedError):
                server.client.list()
