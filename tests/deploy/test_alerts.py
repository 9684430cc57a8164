"""The alert rules under promtool, as Compose and as the chart hand them to Prometheus."""

import re
from pathlib import Path

import pytest
import yaml
from chart import MONITORED, render
from programs import DEPLOY, run

pytestmark = pytest.mark.quick

CASES = Path(__file__).with_name("alerts_test.yml")


def test_the_configuration_and_its_rules_are_valid():
    assert "rules found" in run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_each_alert_fires_when_it_should_and_only_then():
    run("promtool", "test", "rules", CASES)
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    cases = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in group["rules"]}


def test_a_release_has_the_same_alerts_for_its_own_pods_alone(tmp_path):
    (tmp_path / "rules.yml").write_text(
        yaml.dump(render(MONITORED)["PrometheusRule/tensord"]["spec"])
    )
    own = {"namespace": "ml", "service": "tensord-headless"}

    def of_service(series, service):
        labels = f'job="tensord", namespace="ml", service="{service}"'
        return {**series, "series": series["series"].replace('job="tensord"', labels)}

    cases = yaml.safe_load(CASES.read_text()) | {"rule_files": ["rules.yml"]}
    for case in cases["tests"]:
        series = [each for each in case["input_series"] if 'job="tensord"' in each["series"]]
        # Another release has the same troubles under other names, and one pod that is always up.
        others = [
            {**each, "series": re.sub('instance="', r"\g<0>x", each["series"])} for each in series
        ]
        others.append({"series": 'up{job="tensord", instance="y"}', "values": "1x30"})
        case["input_series"] = [of_service(each, own["service"]) for each in series]
        case["input_series"] += [of_service(each, "other") for each in others]
        for check in case["alert_rule_test"]:
            for alert in check.get("exp_alerts", ()):
                alert["exp_labels"] |= own
    (tmp_path / "cases.yml").write_text(yaml.dump(cases))
    run("promtool", "test", "rules", tmp_path / "cases.yml")
