"""The image, the Compose files and the Kubernetes manifests use valid cobuy commands and settings."""

import re

import pytest
import yaml
from typer.main import get_command

from cobuy.cli.main import app
from cobuy.config.settings import Settings
from tests.support.broker import ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def iter_pod_templates():
    for path in sorted((DEPLOY / "kubernetes").glob("*.yaml")):
        for document in yaml.safe_load_all(path.read_text()):
            for resource in document.get("items", [document]):
                spec = resource.get("spec", {})
                if template := spec.get("jobTemplate", resource).get("spec", {}).get("template"):
                    yield pytest.param(template, id=resource["metadata"]["name"])


def test_every_variable_is_a_setting():
    files = [DEPLOY / "Dockerfile", *DEPLOY.rglob("*.yaml")]
    names = {name.lower() for path in files for name in re.findall(r"COBUY_([A-Z_]+)", path.read_text())}
    assert {"brokers", "store", "host"} <= names <= set(Settings.model_fields)


@pytest.mark.parametrize("pod", list(iter_pod_templates()))
def test_a_pod_runs_a_command_that_parses(pod):
    [container] = pod["spec"]["containers"]
    job = pod["metadata"]["labels"].get("cobuy/job")
    name, *arguments = (job if argument == "$(JOB)" else argument for argument in container["args"])
    parameters = get_command(app).commands[name].make_context(name, arguments).params
    component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
    assert (parameters.get("job") or parameters["roles"]) == (job or component)
    assert pod["spec"]["enableServiceLinks"] is False


@pytest.mark.parametrize("pod", list(iter_pod_templates()))
def test_a_pod_sets_the_cuda_device_exactly_when_it_reserves_a_gpu(pod):
    [container] = pod["spec"]["containers"]
    reserves_gpu = "nvidia.com/gpu" in container["resources"].get("limits", {})
    assert ({"name": "COBUY_DEVICE", "value": "cuda"} in container.get("env", [])) == reserves_gpu


def test_the_image_uses_the_python_version_of_the_project():
    versions = re.findall(r"^FROM python:([\d.]+)-", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert set(versions) == {(ROOT / ".python-version").read_text().strip()}


def test_compose_listens_on_loopback_and_has_no_default_secret():
    assert all(port.startswith("127.0.0.1:") for service in COMPOSE.values() for port in service["ports"])
    variables = [variable for service in COMPOSE.values() for variable in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if name.endswith(("TOKEN", "PASSWORD"))]
    assert len(secrets) == 3
    assert all(re.fullmatch(r"\$\{\w+:\?.*\}", secret) for secret in secrets)
