"""The deployment files against the project's versions, their schemas and its rules of safety. Nothing is started."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.version import Version

from cytoray.version import VERSION

ROOT = Path(__file__).parents[1]
INFRA = ROOT / "infra"
DOCKERFILE = (INFRA / "Dockerfile").read_text()
COMPOSE, CLUSTER, JOB, VMS = (
    yaml.safe_load((INFRA / name).read_text())
    for name in ("compose.yaml", "kuberay/cluster.yaml", "kuberay/job.yaml", "vm-cluster.yaml")
)
SERVICES = COMPOSE["services"]
PODS = [
    *(group["template"] for group in (CLUSTER["spec"]["headGroupSpec"], *CLUSTER["spec"]["workerGroupSpecs"])),
    JOB["spec"]["submitterPodTemplate"],
]
CONTAINERS = [container for pod in PODS for container in pod["spec"]["containers"]]


def requirements(lines):
    parsed = (Requirement(line) for line in lines if line and not line.startswith("#"))
    return {requirement.name: requirement.specifier for requirement in parsed}


def test_versions_agree_with_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = requirements(project["dependencies"] + project["optional-dependencies"]["s3"])
    image = requirements((INFRA / "requirements.txt").read_text().splitlines())
    pins = {name: Version(str(image[name]).removeprefix("==")) for name in ("ray", "mlflow")}
    for name, pin in pins.items():
        assert pin in wanted[name]
        assert f">={pin.major}.{pin.minor}" in map(str, wanted[name])
    assert image["s3fs"] == wanted["s3fs"]
    assert CLUSTER["spec"]["rayVersion"] == str(pins["ray"])
    assert re.findall(r"^FROM python:([\d.]+)-", DOCKERFILE, re.M) == [(ROOT / ".python-version").read_text().strip()]
    images = [SERVICES["head"]["image"], VMS["docker"]["image"], *(container["image"] for container in CONTAINERS)]
    images += re.findall(r"--tag (\S+)", DOCKERFILE + (ROOT / "Makefile").read_text())
    assert {name.rpartition("/")[2] for name in images} == {f"cytoray:{VERSION}"}


def test_the_image_is_built_from_files_that_exist_and_from_no_others():
    copied = {name for line in re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.M) for name in line.split()}
    _, everything, *rules = (INFRA / "Dockerfile.dockerignore").read_text().splitlines()
    assert everything == "*"
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def test_no_container_runs_as_root():
    assert re.findall(r"^USER (.+)", DOCKERFILE, re.M) == ["1000:1000"]
    for service in SERVICES.values():
        assert service.get("user") in ((None,) if service["image"].startswith("cytoray:") else ("postgres", "seaweed"))
    for container in (*CONTAINERS, CLUSTER["spec"]["autoscalerOptions"]):
        assert container["securityContext"]["runAsNonRoot"]


def test_every_server_asks_who_calls_and_reports_to_nobody():
    for setting in ("RAY_AUTH_MODE=token", "RAY_USAGE_STATS_ENABLED=0", "MLFLOW_DISABLE_TELEMETRY=true"):
        assert setting in DOCKERFILE
    assert "> ray_bootstrap_config.yaml" in DOCKERFILE
    assert CLUSTER["spec"]["authOptions"]["mode"] == VMS["auth_mode"] == "token"
    assert all("RAY_AUTH_TOKEN" in SERVICES[name]["environment"] for name in ("head", "worker"))
    assert "--app-name=basic-auth" in SERVICES["mlflow"]["command"]
    assert {"-ip=127.0.0.1", "-master.telemetry=false"} <= set(SERVICES["s3"]["command"].split())
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", ()))


@pytest.fixture
def secrets(tmp_path):
    (tmp_path / "infra").mkdir()
    subprocess.run(["make", "--file", ROOT / "Makefile", "PYTHON=", "infra/.env"], cwd=tmp_path, check=True)
    return tmp_path / "infra/.env"


def test_secrets_are_drawn_privately_and_none_is_written_down(secrets):
    drawn = dict(line.split("=") for line in secrets.read_text().split())
    assert secrets.stat().st_mode & 0o077 == 0
    assert len({value for value in drawn.values() if len(value) == 48}) == len(drawn)
    variables = [pair for service in SERVICES.values() for pair in service["environment"].items()]
    for name, value in variables:
        if re.search("PASSWORD|SECRET|TOKEN|_KEY$", name):
            assert re.fullmatch(r"\$\{(\w+):\?.*\}", value)[1] in drawn
    assert not any("value" in variable for container in CONTAINERS for variable in container.get("env", ()))
    assert not re.search("^admin_password|://[^/]", (INFRA / "mlflow-auth.ini").read_text(), re.M)
    assert ".env" in (INFRA / ".gitignore").read_text().split()


def test_compose_accepts_its_file(secrets):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs Docker Compose")
    command = [*compose, "--file", INFRA / "compose.yaml", "--env-file", secrets, "config", "--format=json"]
    assert json.loads(subprocess.check_output(command))["services"].keys() == SERVICES.keys()


def test_rays_schema_accepts_the_vm_cluster():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((INFRA / "vm-cluster.yaml").read_text()))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_the_job_names_the_cluster_and_fits_it():
    (gpus,) = CLUSTER["spec"]["workerGroupSpecs"]
    assert JOB["spec"]["clusterSelector"] == {"ray.io/cluster": CLUSTER["metadata"]["name"]}
    assert int(re.search(r"--workers (\d+)", JOB["spec"]["entrypoint"])[1]) <= gpus["maxReplicas"]
