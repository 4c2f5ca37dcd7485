"""URLs as providers print them."""

import ssl

import pytest

from service.config.problems import ConfigError
from service.config.source import Source
from storage import urls
from storage.sessions import connect
from tests.harness import SECRET_KEY, Postgres, cli, free_port
from tests.security.pki import Authority


def settings(url):
    return {"A2A_GATEWAY_DATABASE": url, "A2A_GATEWAY_SECRET_KEY": SECRET_KEY, "A2A_GATEWAY_AGENTS": "{a: 'http://a'}"}


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=10",
        "channel_binding=prefer&gssencmode=disable&target_session_attrs=read-write",
        "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000",
        "pgbouncer=true",
        "application_name=my%20gateway&options=-c%20work_mem%3D8MB",
    ],
)
async def test_these_parameters_work(postgres, query):
    url = f"{postgres.dsn()}&{query}"
    Source(environment=settings(url)).load()
    session = await connect(url)
    assert bool(session.begin) == ("pgbouncer" in query)
    assert await session.fetchval("SHOW work_mem") == ("8MB" if "options" in query else "4MB")
    await session.close()


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("sslmode=require&channel_binding=require", "`channel_binding=require`.*sslmode=verify-full"),
        ("gssencmode=require", "`gssencmode`.*disable, prefer"),
        ("require_auth=scram-sha-256", "`require_auth`"),
        ("sslmode=no-verify", "`sslmode`"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        (f"sslrootcert={__file__}", "`sslrootcert`, which checks nothing"),
        ("sslmode=verify-full&sslrootcert=/nowhere.pem", "`sslrootcert`, but that file"),
        ("target_session_attrs=standby", "`target_session_attrs`"),
        ("connect_timeout=soon", "`connect_timeout`"),
        ("connection_limit=5", "`connection_limit`"),
        ("pgbouncer", "name=value"),
    ],
)
def test_any_other_is_named_when_the_config_is_read(query, complaint):
    with pytest.raises(ConfigError, match=complaint) as refused:
        Source(environment=settings(f"postgresql://u:planted@127.0.0.1/d?{query}")).load()
    assert "planted" not in str(refused.value)


def test_check_names_it():
    checked = cli("check", env=settings("postgresql://u@127.0.0.1/d?channel_binding=require"))
    assert (checked.returncode, "channel_binding" in checked.stderr) == (1, True)


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgres://u:p%40@a:1,[::1]:2/d", ["postgres://u:p%40@a:1/d", "postgres://u:p%40@[::1]:2/d"]),
        ("postgres:///d?host=a,b&port=1,2", ["postgres:///d?host=a&port=1", "postgres:///d?host=b&port=2"]),
        ("postgres:///d?host=a,b&port=1", ["postgres:///d?host=a&port=1", "postgres:///d?host=b&port=1"]),
        ("postgres:///d", ["postgres:///d"]),
    ],
)
def test_each_host_gets_a_url_of_its_own(url, hosts):
    assert list(urls.parse(url).hosts) == hosts


async def test_sslrootcert_system_trusts_the_systems_authorities_and_checks_the_name(tmp_path, monkeypatch):
    port = free_port()
    server = Postgres(durable=False, settings={"listen_addresses": "127.0.0.1", "port": str(port)})
    authority = Authority(server.data_dir)
    files = authority.server()
    with server:
        for path in map(server.data_dir.joinpath, files.values()):
            server._account.take(path)
            path.chmod(0o600)
        server._settings |= {"ssl": "on", "ssl_cert_file": files["certificate"], "ssl_key_file": files["key"]}
        server.restart()

        url = f"postgresql://gateway@127.0.0.1:{port}/postgres?sslrootcert=system"
        monkeypatch.setenv("SSL_CERT_FILE", Authority(tmp_path).ca)
        with pytest.raises(ssl.SSLCertVerificationError):
            await connect(url)
        monkeypatch.setenv("SSL_CERT_FILE", authority.ca)
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            await connect(url.replace("127.0.0.1", "localhost"))
        session = await connect(f"{url}&keepalives_idle=33")
        assert await session.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        assert await session.fetchval("SHOW tcp_keepalives_idle") == "33"
        await session.close()
