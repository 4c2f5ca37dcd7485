"""TLS and client certificates, on both listeners and towards agents."""

import shutil

import aiohttp
import pytest
from cryptography import x509

from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS, GRPC, JSONRPC
from tests.harness import eventually, free_port
from tests.security.conftest import ALICE
from tests.security.pki import Authority
from tests.security.wire import Wire

SPIFFE = "spiffe://tests/warehouse"
CALLERS = {
    "warehouse": {"certificate": f"URI:{SPIFFE}", "agents": "*"},
    "till": {"certificate": "CN=till", "agents": "*"},
    "alice": {"api_key": "alice-key", "agents": "*"},
}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def warehouse(authority):
    return authority.issue("warehouse", x509.UniformResourceIdentifier(SPIFFE))


@pytest.fixture(scope="module")
def mutual(start_module_gateway, authority, backend):
    tls = authority.server() | {"client_ca": authority.ca}
    return start_module_gateway({"agents": {"shop": backend.url}, "callers": CALLERS, "tls": tls})


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_certificate_identifies_its_caller(mutual, authority, warehouse, form):
    async with Wire(mutual, authority.client(warehouse)) as wire:
        request = model.GetTaskRequest(id=(await wire.send("shop", {})).value.task.id)
        assert (await wire.ask("shop", {}, Operation.GET_TASK, request, form)).reason == "OK"
        assert (await wire.ask("shop", ALICE, Operation.GET_TASK, request, form)).reason == "TASK_NOT_FOUND"
    for files, reason in [
        (authority.issue("till"), "TASK_NOT_FOUND"),
        (authority.issue("alice", x509.DNSName("till")), "UNAUTHENTICATED"),
        (authority.issue("till", x509.UniformResourceIdentifier(SPIFFE)), "UNAUTHENTICATED"),
    ]:
        async with Wire(mutual, authority.client(files)) as wire:
            assert (await wire.ask("shop", {}, Operation.GET_TASK, request, form)).reason == reason


async def test_no_connection_is_made_without_a_good_certificate(mutual, authority, tmp_path):
    for files in (None, Authority(tmp_path).issue("till"), authority.issue("till", seconds=-60)):
        async with Wire(mutual, authority.client(files)) as wire:
            assert (await wire.send("shop", ALICE, form=GRPC)).reason == "NO_CONNECTION"
            with pytest.raises(aiohttp.ClientError):
                await wire.send("shop", ALICE)


async def test_a_connection_does_not_outlive_its_certificate(mutual, authority):
    async with Wire(mutual, authority.client(authority.issue("till", seconds=4))) as wire:
        request = model.SubscribeToTaskRequest(id=(await wire.send("shop", {}, "ask")).value.task.id)
        async with (
            wire.open("shop", {}, Operation.SUBSCRIBE_TO_TASK, request, JSONRPC) as over_http,
            wire.open("shop", {}, Operation.SUBSCRIBE_TO_TASK, request, GRPC) as over_grpc,
        ):
            assert {await over_http.rest(), await over_grpc.rest()} == {"UNAUTHENTICATED"}
        assert "expired" in (await wire.send("shop", {}, form=GRPC)).text


async def test_optional_certificates_in_front_and_mutual_tls_behind(
    start_gateway, mutual, authority, warehouse, tmp_path
):
    second_port = f"127.0.0.1:{free_port()}"
    url, own = f"{mutual.url}/shop", warehouse | {"ca": authority.ca}
    agents = {
        "over-http": {"url": url, "tls": own},
        "over-grpc": {"url": url, "tls": own, "binding": "GRPC"},
        "other-ca": {"url": url, "tls": own | {"ca": Authority(tmp_path).ca}},
        "no-certificate": {"url": url, "tls": {"ca": authority.ca}},
    }
    tls = mutual.config["tls"] | {"client_certificates": "optional", "mutual_grpc": second_port}
    gateway = start_gateway({"agents": agents, "callers": CALLERS, "tls": tls})
    async with (
        Wire(gateway, authority.client()) as keyed,
        Wire(gateway, authority.client(warehouse), second_port) as certified,
    ):
        for form in (JSONRPC, GRPC):
            assert (await keyed.send("over-http", {}, form=form)).reason == "UNAUTHENTICATED"
            assert (await keyed.send("over-http", ALICE, form=form)).reason == "OK"
            assert (await certified.send("over-grpc", {}, form=form)).reason == "OK"
        for name in ("other-ca", "no-certificate"):
            assert (await keyed.card(name))[0] == 503


async def test_renewed_files_are_served_without_a_restart(start_gateway, authority, warehouse, backend, tmp_path):
    def install(files):
        for name, path in files.items():
            shutil.copy(path, tmp_path / name)

    async def reasons(wire):
        return [(await wire.send("shop", {}, form=form)).reason for form in (JSONRPC, GRPC)]

    install(files := authority.server() | {"client_ca": authority.ca})
    tls = {name: tmp_path / name for name in files}
    gateway = start_gateway({"agents": {"shop": backend.url}, "callers": CALLERS, "tls": tls})
    (tmp_path / "successor").mkdir()
    successor = Authority(tmp_path / "successor")
    renewed = successor.server() | {"client_ca": successor.ca}

    install({"key": renewed["key"]})  # half way: the key does not fit the certificate
    await eventually(lambda: gateway.records("tls_refused"))
    async with Wire(gateway, authority.client(warehouse)) as earlier:
        assert await reasons(earlier) == ["OK", "OK"]
        install(renewed)
        await eventually(lambda: gateway.records("tls_renewed"))
        assert await reasons(earlier) == ["OK", "OK"]
    async with Wire(gateway, successor.client(successor.issue("till"))) as wire:
        assert await reasons(wire) == ["OK", "OK"]
    for files in (None, warehouse):
        async with Wire(gateway, successor.client(files)) as wire:
            assert (await wire.send("shop", ALICE, form=GRPC)).reason == "NO_CONNECTION"
            with pytest.raises(aiohttp.ClientError):
                await wire.send("shop", ALICE)
