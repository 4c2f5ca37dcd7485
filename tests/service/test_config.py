"""Reading the config: what people write is understood, and every mistake is named with its line."""

import re
from textwrap import dedent

import pytest

from service.cli import main as cli
from service.config import units
from service.config.addresses import Address
from service.config.problems import ConfigError
from service.config.source import Source
from tests.security.pki import Authority

SAMPLE = """\
listen:
  http: 0.0.0.0:8080
  grpc: 0.0.0.0:50051
public_url: https://agents.example.com
public_grpc: agents.example.com:443
database: ${DATABASE_URL}
secret_key: ${GATEWAY_SECRET}
default_agent: billing
retention: 30d
agents:
  billing: http://billing:9000
  inventory:
    url: [http://a:9000, http://b:9000]
    binding: GRPC
    version: 0.3
    outage_deadline: 1h30m
    headers: {Authorization: "Bearer ${INVENTORY_TOKEN}"}
callers:
  shop:
    api_key: ${SHOP_KEY}
    agents: [billing, inventory]
webhooks:
  allow: [10.1.0.0/16]
wire:
  max_request_bytes: 4MiB
"""
VARIABLES = {
    "DATABASE_URL": "postgres://db/a2a",
    "GATEWAY_SECRET": "s" * 32,
    "INVENTORY_TOKEN": "t: #not {yaml}",
    "SHOP_KEY": "0123456789012345678901234567",
}
AGENT = "agents: {a: 'http://a'}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, flags=(), **variables):
        path = tmp_path / "gateway.yaml"
        path.write_bytes(dedent(text).encode() if isinstance(text, str) else text)
        return Source(path, flags, variables).load()

    return load


@pytest.fixture
def problems(load, tmp_path):
    def problems(text, **variables):
        with pytest.raises(ConfigError) as refusal:
            load(text, **variables)
        return str(refusal.value).replace(f"{tmp_path}/gateway.yaml:", "").splitlines()

    return problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_sample_is_read_however_it_was_saved(load, encoding, newline):
    config = load(SAMPLE.replace("\n", newline).encode(encoding), **VARIABLES)
    inventory = config.agents["inventory"]
    assert config.agents["billing"].urls == ("http://billing:9000",)
    assert inventory.urls == ("http://a:9000", "http://b:9000")
    assert inventory.connection.version == "0.3"
    assert inventory.connection.headers == {"Authorization": "Bearer t: #not {yaml}"}
    assert inventory.delivery.outage_deadline == 5400
    assert config.security.callers["shop"].api_key == VARIABLES["SHOP_KEY"]
    assert config.service.retention == 30 * 86400
    assert config.service.wire.max_request_bytes == 4 * 1024 * 1024
    assert config.service.webhooks.allow == ("10.1.0.0/16",)


def test_every_problem_is_reported_at_once_and_only_once(problems):
    found = problems(
        """\
        workers: many
        retension: 30d
        database: ${NOT_SET}
        agents:
          billing:
            url: http://billing:9000
            binding: SOAP
            version: 2.0
            redeliver: perhaps
          billing: http://other:9000
          tasks: http://tasks:9000
          Shouting: http://loud:9000
          stock:
            ulr: http://stock:9000
          bare: billing:9000
        default_agent: biling
        callers:
          shop:
            api_key: a-key-that-is-long-enough-to-pass
            agents: [nobody]
          lazy:
            api_key: another-key-that-is-long-enough
        """
    )
    expected = [
        "1: workers: must be a whole number",
        "2: retension: unknown key; did you mean `retention`?",
        "3: database: the environment variable NOT_SET is not set",
        "7: agents.billing.binding: must be one of",
        "8: agents.billing.version: must be",
        "9: agents.billing.redeliver: must be true or false",
        "10: agents.billing: duplicate key; the first is on line 5",
        "11: agents.tasks: is a reserved name",
        "12: agents.Shouting: must be a name",
        "14: agents.stock.ulr: unknown key; did you mean `url`?",
        "15: agents.bare.url: must be a whole URL",
        "16: default_agent: is not under `agents`; did you mean `billing`?",
        "20: callers.shop.agents: names 'nobody'",
        "21: callers.lazy: `agents` is required",
    ]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "agents: names no agent"),
        ("- a\n- b\n", "1: must hold keys"),
        ("agents:\n\ta: http://a\n", "2: not valid YAML.*not tabs"),
        ("agents:\n  a:\n    headers: {A: ${B}}\n", "3: not valid YAML.*quote a value"),
        (AGENT + "callers:\n  c:\n    agents: *\n", '4: not valid YAML.*write "\\*" with its quotes'),
        (AGENT.encode() + b"# caf\xe9\n", "2: not UTF-8"),
        ("listen:\n  http:\xa08080\n  grpc: 1\n", "not valid YAML.*non-breaking space"),
        (AGENT + "---\nworkers: 2\n", "2: not valid YAML"),
        ("agents: &loop {a: *loop}\n", "does an alias refer to itself"),
        ("agents: [http://a]\n", "1: agents: must be a mapping"),
        ("agents:\n  a:\n", "2: agents.a: `url` is required"),
        ("agents:\n  a: ${NOT_SET}\n", "2: agents.a: the environment variable NOT_SET is not set"),
        ("agents:\n  a: {type: soap, url: 'http://a'}\n", "2: agents.a.type: must be one of a2a"),
        (AGENT + "database: ${EMPTY}\n", "2: database: the environment variable EMPTY is empty"),
        (AGENT + "secret_key: $SECRET\n", "2: secret_key: .*write \\${SECRET}"),
        (AGENT + "callers: {c: {agents: a, api_key: $KEY}}\n", "2: callers.c.api_key: .*write \\${KEY}"),
        ("agents: {a: {url: 'http://a', headers: {A: Bearer $KEY}}}\n", "1: agents.a.headers.A: .*write \\${KEY}"),
        (AGENT + "public_grpc: a:99999\n", "2: public_grpc: must be host:port"),
        (AGENT + "database: mysql://db\n", "2: database: must be a URL that starts with postgres://"),
        (AGENT + "database: postgres://db:port/a2a\nsecret_key: k\n", "2: database: is not a valid URL"),
        (AGENT + "database: postgres://db\n", "2: database: needs `secret_key`"),
        (AGENT + "data_dir: ${OPEN\n", "2: data_dir: has a \\${"),
        (AGENT + "data_dir: !env X\n", "2: data_dir: starts with !"),
        (AGENT + "workers:\n", "2: workers: has no value"),
        (AGENT + "workers: 0\n", "2: workers: must be at least 1"),
        (AGENT + "lease: soon\n", "2: lease: must be a duration"),
        (AGENT + "lease: .inf\n", "2: lease: must be a duration"),
        (AGENT + "retention: 30\n", "2: retention: needs a unit"),
        (AGENT + "log_level: loud\n", "2: log_level: must be one of debug, info, warning, error"),
        (AGENT + "listen: 8080\n", "2: listen: must be a mapping"),
        (AGENT + "listen:\n  http: http://localhost:80\n", "3: listen.http: must be host:port"),
        (AGENT + "listen: {http: 1234, grpc: 1234}\n", "2: listen.grpc: must differ"),
        (AGENT + "public_url: example.com\n", "2: public_url: must be a URL"),
        (AGENT + "public_url: https://example.com/?a\n", "2: public_url: must be a host"),
        (AGENT + "public_grpc: https://example.com\n", "2: public_grpc: must be host:port"),
        (AGENT + "webhooks:\n  timeout: 5s\n  allow: [intranet]\n", "4: webhooks.allow"),
        (AGENT + "trusted_proxies:\n  - 10.0.0.0/8\n  - proxy\n", r"4: trusted_proxies\[1\]: must be an address"),
    ],
)
def test_one_mistake_gives_one_message(problems, text, expected):
    [found] = problems(text, EMPTY="")
    assert re.search(expected, found)


@pytest.mark.parametrize("key", ["http", "grpc"])
def test_off_loopback_needs_callers_and_a_public_url(problems, key):
    found = problems(AGENT + f"listen:\n  {key}: 0.0.0.0:1\n")
    assert len(found) == 2
    assert all(line.startswith("2: listen: ") for line in found)
    assert "public_url" in found[0]
    assert "callers" in found[1]


@pytest.mark.parametrize(
    "text",
    [
        "database: mysql://user:SECRET@db",
        "database: postgres://user:SECRET/x@db\nsecret_key: k",
        "workers: SECRET",
        "log_level: SECRET",
        "secret_key: [SECRET]",
        "secret_key: 'SECRET",
        "secret_key: *SECRET",
        "secret_key: !SECRET",
        "secret_key: SECRET: x",
        "secret_key: {SECRET}",
        "callers: {c: {agents: [a], api_key:SECRET}}",
        "callers: {c: {agents: [a], api_key: SECRET}, d: {agents: [a], api_key: SECRET}}",
        "public_url: https://user:SECRET@example.com",
    ],
)
def test_no_message_repeats_a_secret(problems, text):
    assert "SECRET" not in "".join(problems(AGENT + text + "\n"))


def test_text_is_not_reinterpreted_by_yaml(load):
    config = load(
        """\
        agents:
          no: {url: "http://a", version: 1.0, headers: {X-Id: 0123, X-On: yes, X-Time: 12:30, X-Price: "$${HOME} $5"}}
          007: http://b
        default_agent: no
        """
    )
    assert list(config.agents) == ["no", "007"]
    assert config.default_agent == "no"
    assert config.agents["no"].connection.version == "1.0"
    headers = {"X-Id": "0123", "X-On": "yes", "X-Time": "12:30", "X-Price": "${HOME} $5"}
    assert config.agents["no"].connection.headers == headers


def test_an_inline_card_keeps_its_json_types(load):
    card = "{name: A, version: 2.10, capabilities: {streaming: true, extensions: [{uri: u, params: {n: 5, s: '5'}}]}}"
    read = load(f"agents: {{a: {{url: 'http://a', card: {card}}}}}").agents["a"].connection.card
    assert read["version"] == "2.10"
    assert read["capabilities"] == {"streaming": True, "extensions": [{"uri": "u", "params": {"n": 5, "s": "5"}}]}


def test_anchors_share_settings(load):
    config = load(
        """\
        x-patient: &patient {redeliver: true, outage_deadline: 2h}
        agents:
          a: {<<: *patient, url: "http://a", outage_deadline: 1m}
        """
    )
    assert (config.agents["a"].delivery.redeliver, config.agents["a"].delivery.outage_deadline) == (True, 60)


def test_flags_win_over_variables_and_variables_over_the_file(load):
    config = load(
        "agents: {a: {url: 'http://a', redeliver: true}}\nworkers: 2\nlease: ${LEASE:-7s}\nlisten: {grpc: 1}\n",
        flags=(("--workers", ("workers",), "4"), ("--agent", ("agents", "a", "url"), "http://b")),
        A2A_GATEWAY_WORKERS="3",
        A2A_GATEWAY_LISTEN_HTTP="2",
        A2A_GATEWAY_SECRET_KEY="[${not} yaml: #",
        A2A_GATEWAY_WEBHOOKS_ALLOW="[10.0.0.0/8, 192.168.0.0/16]",
        A2A_GATEWAY_CALLERS="{shop: {api_key: '${KEY}', agents: '*'}}",
        A2A_GATEWAY_RETENTION="",
        KEY=VARIABLES["SHOP_KEY"],
    )
    service = config.service
    assert (service.workers, service.lease, service.retention) == (4, 7, None)
    assert (service.listen.http, service.listen.grpc) == ("2", "1")
    assert service.webhooks.allow == ("10.0.0.0/8", "192.168.0.0/16")
    assert config.security.secret_key == "[${not} yaml: #"
    assert config.security.callers["shop"].api_key == VARIABLES["SHOP_KEY"]
    assert (config.agents["a"].urls, config.agents["a"].delivery.redeliver) == (("http://b",), True)


def test_a_bad_variable_is_named(problems):
    assert problems(AGENT, A2A_GATEWAY_WORKERS="x") == ["A2A_GATEWAY_WORKERS: workers: must be a whole number"]


def test_kubernetes_service_variables_pass_quietly_but_a_typo_does_not(load, caplog):
    load(AGENT, A2A_GATEWAY_PORT="tcp://10.0.0.1:80", A2A_GATEWAY_SERVICE_HOST="10.0.0.1", A2A_GATEWAY_WORKER="2")
    assert caplog.messages == ["A2A_GATEWAY_WORKER is not a setting and is ignored; did you mean A2A_GATEWAY_WORKERS?"]


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (units.seconds, "250ms", 0.25),
        (units.seconds, "1.5", 1.5),
        (units.seconds, "1h 30m", 5400),
        (units.days, "2w", 14),
        (units.days, "90", 90),
        (units.size, "16MiB", 16 << 20),
        (units.size, "16 MB", 16_000_000),
        (units.size, "1Gi", 1 << 30),
        (units.integer, "10_000", 10000),
        (Address.parse, "8080", ("127.0.0.1", 8080)),
        (Address.parse, ":8080", ("0.0.0.0", 8080)),
        (Address.parse, "[::1]:80", ("::1", 80)),
    ],
)
def test_units(read, text, value):
    assert read(text) == value


def test_check_exits_by_the_verdict(tmp_path, capsys):
    assert cli.run(["check", "--agent", "a=http://a", "--agent", "a=http://b"]) == 0
    assert capsys.readouterr().out == "The config is valid: 1 agent.\n"
    assert cli.run(["check", "--config", str(tmp_path / "absent.yaml")]) == 1
    assert "absent.yaml: cannot be read: No such file" in capsys.readouterr().err


def test_the_second_grpc_port_is_checked_like_the_first(problems, tmp_path):
    authority = Authority(tmp_path)
    tls = authority.server() | {"client_ca": authority.ca, "client_certificates": "optional"}
    for address, expected in [
        ("nowhere", "3: tls.mutual_grpc: must be host:port"),
        ("127.0.0.1:50051", "3: tls.mutual_grpc: must differ from listen.grpc"),
        ("0.0.0.0:50052", "listen: is not loopback, so callers"),
    ]:
        [only] = problems(f"{AGENT}public_url: https://localhost\ntls: {tls | {'mutual_grpc': address}}")
        assert expected in only
