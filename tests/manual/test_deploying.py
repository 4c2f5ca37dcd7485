"""The Compose file, the chart, the image's health check, and a backup."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from service import healthcheck
from service.config.source import Source
from service.process.reloading import NEED_RESTART
from tests.harness import ROOT, environment, require_program
from tests.security.pki import Authority
from tests.service.calls import request, send

CHART = ROOT / "deploy/helm/a2a-gateway"
EXAMPLE = "--values", ROOT / "deploy/helm/example-values.yaml"
SECRETS = {"DATABASE_URL": "postgresql://db/a2a", "GATEWAY_SECRET": "s" * 32, "SHOP_KEY": "k" * 32}


def output_of(*command, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def rendered(**values) -> dict[str, dict]:
    command = require_program("helm"), "template", "shop", CHART, *EXAMPLE, "--values", "-"
    return {each["kind"]: each for each in yaml.safe_load_all(output_of(*command, input=json.dumps(values))) if each}


def pod_of(manifests: dict[str, dict]) -> dict:
    return manifests["Deployment"]["spec"]["template"]


def test_the_chart_passes_lint_and_has_the_projects_version():
    assert "0 chart(s) failed" in output_of(require_program("helm"), "lint", "--strict", CHART, *EXAMPLE)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("a2a-gateway")


def test_the_charts_config_is_valid_in_its_pods_environment():
    manifests = rendered(secrets=SECRETS, autoscaling={"enabled": True}, config={"wire": {"max_reply_bytes": 1 << 27}})
    pod = pod_of(manifests)["spec"]
    (container,) = pod["containers"]
    assert {"secretRef": {"name": manifests["Secret"]["metadata"]["name"]}} in container["envFrom"]
    variables = {name: base64.b64decode(value).decode() for name, value in manifests["Secret"]["data"].items()}
    variables |= {each["name"]: each["value"] for each in container["env"]}
    service = Source(environment=variables).load(manifests["ConfigMap"]["data"]["gateway.yaml"].encode()).service

    assert [f"0.0.0.0:{port['containerPort']}" for port in container["ports"]] == [
        service.listen.http,
        service.listen.grpc,
    ]
    assert service.shutdown_delay + service.shutdown_grace < pod["terminationGracePeriodSeconds"]
    assert manifests["HorizontalPodAutoscaler"] and "replicas" not in manifests["Deployment"]["spec"]
    for selector in (
        manifests["Service"]["spec"]["selector"],
        manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
    ):
        assert selector.items() <= pod_of(manifests)["metadata"]["labels"].items()


def test_the_chart_replaces_pods_only_for_what_needs_a_restart():
    usual = pod_of(rendered())
    assert pod_of(rendered(config={"agents": {"new": "http://new:9000"}})) == usual
    assert pod_of(rendered(config={"workers": 2})) != usual
    picked = re.search(r"pick \$config (.*) }}", (CHART / "templates/deployment.yaml").read_text())[1]
    assert set(re.findall(r"\w+", picked)) == set(NEED_RESTART) - {"listen", "data_dir"}


@pytest.mark.parametrize(
    ("tls", "probe"),
    [
        ({"key": "k"}, {"httpGet": {"path": "/-/ready", "port": "http", "scheme": "HTTPS"}}),
        ({"client_ca": "ca"}, {"tcpSocket": {"port": "http"}}),
    ],
)
def test_the_charts_probes_follow_the_listeners_tls(tls, probe):
    assert probe.items() <= pod_of(rendered(config={"tls": tls}))["spec"]["containers"][0]["readinessProbe"].items()


def test_the_chart_refuses_a_gateway_that_nobody_could_call():
    with pytest.raises(RuntimeError, match="callers or issuers"):
        output_of(require_program("helm"), "template", CHART, "--set", "existingSecret=s")


def test_compose_publishes_on_loopback_only():
    project = json.loads(output_of(require_program("docker-compose"), "config", "--format", "json", cwd=ROOT))
    ports = [port for service in project["services"].values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["target"]) for port in ports} == {("127.0.0.1", 8080), ("127.0.0.1", 50051)}


def test_compose_makes_its_secrets_once_and_its_config_is_valid_with_them(tmp_path):
    (tmp_path / "docker-entrypoint.sh").symlink_to(require_program("true"))  # the postgres image's
    variables = {
        "SECRETS_DIR": str(tmp_path),
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "A2A_GATEWAY_CONFIG": str(ROOT / "deploy/compose/gateway.yaml"),
        "A2A_GATEWAY_LISTEN_HTTP": "0.0.0.0:8080",
    }

    def secrets() -> set[str]:
        output_of("sh", ROOT / "deploy/compose/start-postgres.sh", env=environment(variables))
        return {(tmp_path / name).read_text() for name in ("api_key", "secret_key", "database_password")}

    first = secrets()
    assert ([len(secret) for secret in first], secrets()) == ([64] * 3, first)
    assert "is valid" in output_of("sh", ROOT / "deploy/compose/start.sh", "check", env=environment(variables))


def test_the_image_installs_the_sdk_that_the_examples_are_tested_with():
    assert f'a2a-sdk[http-server]=={version("a2a-sdk")}"' in (ROOT / "Dockerfile").read_text()


async def test_a_dump_of_a_running_gateway_restores_its_tasks_and_keys(start_gateway, postgres, agent, tmp_path):
    config, dump = {"agents": {"script": agent.url()}}, tmp_path / "gateway.dump"
    original = start_gateway(config)
    task = (await send(original, "script"))[1]["task"]
    keys = await request(original, "GET", "/.well-known/jwks.json")
    assert healthcheck.problem(original.port) == ""
    empty = postgres.database(migrated=False)
    output_of(postgres.programs / "pg_dump", "--format=custom", f"--file={dump}", original.database)
    output_of(postgres.programs / "pg_restore", "--no-owner", f"--dbname={empty}", dump)
    await asyncio.to_thread(original.stop)
    assert "No answer" in healthcheck.problem(original.port)

    authority = Authority(tmp_path)
    restored, trust = start_gateway(config | {"tls": authority.server()}, empty), authority.client()[0]
    assert healthcheck.problem(restored.port) == ""
    assert await request(restored, "GET", f"/script/tasks/{task['id']}", ssl=trust) == (200, task)
    assert await request(restored, "GET", "/.well-known/jwks.json", ssl=trust) == keys
