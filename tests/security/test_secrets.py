"""A full run with planted secrets, none of which may turn up."""

import json
import subprocess
from base64 import b64encode
from pathlib import Path

from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS
from tests.harness import eventually, free_port
from tests.security.backend import Backend
from tests.security.issuer import CLIENT, LocalIssuer
from tests.security.wire import Wire, bearer, saying

PLANTED = {name: f"planted-{name}-5e3c7a" for name in ("key", "guess", "header", "vault", "token", "hook", "query")}
CONTENT = "planted-message-content"


def spellings(secret):
    """As text, as a dump shows bytea, and as JSON shows bytes, at each of base64's three alignments."""
    raw = secret.encode()
    encoded = [b64encode(raw[shift:])[:-4] for shift in range(3)]
    return [secret, raw.hex(), *(each.decode() for each in encoded), *(each.hex() for each in encoded)]


def found(secrets, text):
    return [secret for secret in secrets if any(spelling in text for spelling in spellings(secret))]


async def test_no_secret_reaches_logs_errors_metrics_or_the_database(start_gateway, postgres):
    with LocalIssuer() as issuer, Backend() as agent, Backend() as blabbing:
        blabbing.answers["send"] = lambda call: call.error(-32603, f"cannot handle {call.headers}")
        static = {"headers": {"X-Token": PLANTED["header"]}}
        oauth = {"oauth": CLIENT | {"token_url": f"{issuer.url}/token"}}
        agents = {
            "forwarded": {"url": agent.url, "forward_credential": True} | static,
            "oauth": {"url": agent.url} | oauth,
            "blabs-own": {"url": blabbing.url} | static | oauth,
            "blabs-callers": {"url": blabbing.url, "forward_credential": True},
            "absent": {"url": f"http://127.0.0.1:{free_port()}"} | static,
        }
        gateway = start_gateway(
            {
                "agents": agents,
                "callers": {"ops": {"api_key": PLANTED["key"], "agents": "*", "operator": True}},
                "issuers": {"corp": issuer.settings | {"jwks_url": f"{issuer.url}/keys", "introspection": CLIENT}},
                "secret_key": PLANTED["vault"],
                "webhooks": {"allow": ["127.0.0.1/32"]},
                "log_level": "debug",
                "shutdown_grace": 0.1,
            }
        )
        good = [PLANTED["key"], issuer.token(), issuer.opaque()]
        bad = [PLANTED["guess"], issuer.token(exp=1), issuer.token(aud="other")]
        unchecked = issuer.opaque()
        push = model.TaskPushNotificationConfig(
            url=f"{issuer.url}/hook?key={PLANTED['query']}",
            token=PLANTED["token"],
            authentication=model.AuthenticationInfo(scheme="Bearer", credentials=PLANTED["hook"]),
        )
        answers = []
        async with Wire(gateway) as wire:
            for form, secret in zip(FORMS, good * 2, strict=True):
                for tenant, text in ("forwarded", "hold"), ("oauth", CONTENT), ("blabs-own", "x"), ("absent", "x"):
                    configuration = model.SendMessageConfiguration(
                        task_push_notification_config=push, return_immediately=text == "hold" or tenant == "absent"
                    )
                    request = saying(text, configuration)
                    answers.append(await wire.ask(tenant, bearer(secret), Operation.SEND_MESSAGE, request, form))
                answers.append(await wire.send("blabs-callers", bearer(secret), form=form))
                answers += [await wire.send("oauth", bearer(each), CONTENT, form) for each in bad]
                answers.append(await wire.send("oauth", {"authorization": PLANTED["guess"]}, form=form))
            await eventually(lambda: any(path.startswith("/hook") for path in issuer.hits))
            issuer.down = True
            answers.append(await wire.send("oauth", bearer(unchecked)))
            status, metrics = await wire.get("/-/metrics", bearer(PLANTED["key"]))
        dump = subprocess.check_output([Path(postgres.programs) / "pg_dump", gateway.database], text=True)
        gateway.stop()

        shown = {json.dumps(call.headers) for call in agent.calls}
        minted = {call.headers["a2a-gateway-token"] for call in (*agent.calls, *blabbing.calls)}
        secrets = [*PLANTED.values(), *good, *bad, unchecked, *issuer.issued, *minted, CLIENT["client_secret"]]

    # The search finds what is there, and each place holds what it should.
    assert set(found(secrets, str(shown))) >= {*good, PLANTED["header"]}
    assert found([CONTENT], dump)
    assert {"OK", "UNAUTHENTICATED", "UNAVAILABLE"} <= {answer.reason for answer in answers}
    assert (status, "UNAUTHENTICATED" in metrics, len(gateway.records("audit"))) == (200, True, len(answers) - 1)

    assert found([*secrets, "PRIVATE KEY-----"], dump) == []
    assert found(secrets, "\n".join(answer.text for answer in answers)) == []
    assert found([*secrets, CONTENT], gateway.log) == []
    assert found([*secrets, CONTENT], metrics) == []
