"""The rules and the dashboard, against real Prometheus scraping a real service."""

import itertools
import json
import math
import re
import subprocess

import httpx
import pytest
import yaml

from tests.support.broker import ROOT, find_free_port
from tests.support.service import wait_until
from tests.support.shops import make_order
from tests.support.trained_service import make_line, require_executable

pytest_plugins = ["tests.support.trained_service"]

CONFIG_DIRECTORY = ROOT / "deploy/prometheus"
RULES = [
    rule for group in yaml.safe_load((CONFIG_DIRECTORY / "rules.yml").read_text())["groups"] for rule in group["rules"]
]
PANELS = json.loads((ROOT / "deploy/grafana/dashboards/cobuy.json").read_text())["panels"]
QUERIES = [(panel["title"], target["expr"]) for panel in PANELS for target in panel.get("targets", [])]
SELECTOR = re.compile(r"\b(?:cobuy_\w+|up)\b(?:\{[^}]*\})?")


def run_promtool(*arguments, text=None):
    result = subprocess.run([require_executable("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def prometheus(trained_service, tmp_path_factory):
    """A client of Prometheus, run on the shipped configuration with another target and shorter intervals."""
    directory, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{find_free_port()}"
    config = yaml.safe_load((CONFIG_DIRECTORY / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(CONFIG_DIRECTORY / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{trained_service.port}"]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([require_executable("prometheus"), *flags], cwd=directory) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False) as client,
    ):
        try:
            wait_until(lambda: client.get("/-/ready").is_success)
            yield client
        finally:
            process.kill()


def has_data(prometheus, query):
    response = prometheus.get("/api/v1/query", params={"query": query.replace("$__rate_interval", "1m")})
    return any(
        math.isfinite(float(series["value"][1])) for series in response.raise_for_status().json()["data"]["result"]
    )


def test_every_panel_has_data(prometheus, trained_service):
    order_numbers = itertools.count()

    def send_requests_and_check_panels():
        order = make_order(
            f"scraped-{next(order_numbers)}", make_line("tea"), make_line("honey"), time="2026-07-27T13:00:00Z"
        )
        trained_service.client.post("/v1/orders", json=order).raise_for_status()
        trained_service.client.post("/v1/bundles", json={"items": ["tea"]}).raise_for_status()
        assert [title for title, query in QUERIES if not has_data(prometheus, query)] == []
        return True

    wait_until(send_requests_and_check_panels)


def test_every_rule_reads_metrics_that_exist(prometheus):
    selectors = {selector for rule in RULES for selector in SELECTOR.findall(rule["expr"])}
    assert len(selectors) >= len(RULES)
    wait_until(lambda: has_data(prometheus, "cobuy_release_info"))
    assert [selector for selector in selectors if not has_data(prometheus, selector)] == []


def test_every_rule_is_evaluated_without_error(prometheus):
    def get_healthy_rules():
        [group] = prometheus.get("/api/v1/rules").json()["data"]["groups"]
        return {rule["name"] for rule in group["rules"] if rule["health"] == "ok"}

    wait_until(lambda: get_healthy_rules() == {rule["alert"] for rule in RULES})


def test_metrics_pass_promtool(trained_service):
    run_promtool("check", "metrics", text=trained_service.client.get("/metrics").text)


def test_every_metric_is_on_the_dashboard(trained_service):
    exported = set(re.findall(r"^# TYPE (cobuy_\w+)", trained_service.client.get("/metrics").text, re.MULTILINE))
    plotted = {name.removesuffix("_bucket") for _, query in QUERIES for name in re.findall(r"cobuy_\w+", query)}
    assert {name for name in exported if not name.endswith("_created")} == plotted


def test_rule_cases_pass():
    run_promtool("test", "rules", CONFIG_DIRECTORY / "rules.test.yml")


def test_every_rule_has_a_case_that_fires_and_a_runbook_entry():
    cases = yaml.safe_load((CONFIG_DIRECTORY / "rules.test.yml").read_text())["tests"]
    firing = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check.get("exp_alerts")}
    entries = re.findall(r"^### (Cobuy\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert {rule["alert"] for rule in RULES} == firing == set(entries)
    assert all(rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}" for rule in RULES)
