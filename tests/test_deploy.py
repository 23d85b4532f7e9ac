"""The deployment files, as far as they can be checked without Docker or Kubernetes."""

import json
import os
import shlex
import shutil
import subprocess
from importlib.metadata import distributions, requires
from platform import python_version

import pytest
import typer
import yaml
from kubernetes_validate import validate
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from dml.cli import app
from tests.helpers import ROOT

SECRETS = {"RAY_AUTH_TOKEN": "a", "POSTGRES_PASSWORD": "b"}


def compose(secrets, *more):
    files = [f"--file={ROOT}/deploy/{name}" for name in ("compose.yaml", *more)]
    command = ["docker-compose", *files, "config", "--format", "json"]
    return subprocess.run(command, env=os.environ | secrets, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs Docker Compose")
def test_compose_is_valid_on_loopback_and_without_default_secrets():
    services = json.loads(compose(SECRETS).stdout)["services"]
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    assert services["ray-head"]["environment"]["RAY_AUTH_MODE"] == "token"
    for name in SECRETS:
        assert name in compose(SECRETS | {name: ""}).stderr


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs Docker Compose")
def test_the_gpu_variant_gives_one_worker_all_gpus():
    worker = json.loads(compose(SECRETS, "compose.gpu.yaml").stdout)["services"]["ray-worker"]
    (gpus,) = worker["deploy"]["resources"]["reservations"]["devices"]
    assert (worker["image"], worker["deploy"]["replicas"], gpus["count"]) == ("dml:gpu", 1, -1)


def test_every_cuda_wheel_that_tensorflow_asks_for_is_pinned_within_its_range():
    pins = dict(line.split("==") for line in (ROOT / "requirements-gpu.txt").read_text().split())
    asked = [Requirement(text) for text in requires("tensorflow") if text.startswith("nvidia-")]
    assert asked and all(pins[wheel.name] in wheel.specifier for wheel in asked)


def test_pip_accepts_every_installed_package_on_this_python():
    """The lock is made by uv, which ignores an upper bound on Python that pip obeys."""
    bounds = {d.name: SpecifierSet(d.metadata.get("Requires-Python", "")) for d in distributions()}
    assert not [name for name, bound in bounds.items() if python_version() not in bound]


@pytest.mark.parametrize("file", ["rayjob.yaml", "rayjob-distil.yaml"])
def test_the_ray_job_has_valid_pods_and_a_command_that_fits_them(file):
    spec = yaml.safe_load((ROOT / "deploy" / file).read_text())["spec"]
    (workers,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    for group in (spec["rayClusterSpec"]["headGroupSpec"], workers):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, **group["template"]}
        validate(pod, "1.32", strict=True)
    _, name, *arguments = shlex.split(spec["entrypoint"])
    flags = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    gpus = workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert (flags["workers"], flags["gpus_per_worker"]) == (workers["replicas"], int(gpus))


def test_the_serving_replicas_are_valid_and_listen_where_the_service_looks():
    deployment, service = yaml.safe_load_all((ROOT / "deploy/serve.yaml").read_text())
    for resource in (deployment, service):
        validate(resource, "1.32", strict=True)
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    name, *arguments = container["args"]
    flags = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (flags["host"], flags["port"]) == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
