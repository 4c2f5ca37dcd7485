"""The request that a webhook receives. Every address here is loopback."""

import base64
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from bindings.webhooks.sender import HttpSender
from bindings.webhooks.settings import WebhookSettings
from gateway.protocol.events import Event, Kind
from gateway.protocol.model import AuthenticationInfo, TaskPushNotificationConfig
from gateway.webhooks.configs import Webhook
from gateway.webhooks.dispatcher import DeliveryError

LOOPBACK = WebhookSettings(allow=("127.0.0.0/8",))
EVENT = Event(7, Kind.STATUS, '{"statusUpdate":{"taskId":"é"}}'.encode())
SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
async def sender():
    opened = HttpSender(LOOPBACK)
    yield opened
    await opened.close()


async def post(sender, url, **fields):
    await sender.endpoint(("shop", "t1"), Webhook(TaskPushNotificationConfig(url=url, **fields), "1.0")).post(EVENT)


async def test_the_token_and_the_credentials_travel_as_headers(sender, receiver):
    authentication = AuthenticationInfo(scheme="Bearer", credentials="open sesame")
    await post(sender, receiver.url("a"), token="tok", authentication=authentication)
    await post(sender, receiver.url("a"))
    with_secrets, bare = receiver.attempts["a"]
    names = "X-A2A-Notification-Token", "A2A-Notification-Token", "Authorization"
    assert [with_secrets.headers[name] for name in names] == ["tok", "tok", "Bearer open sesame"]
    assert not [name for name in (*names, "webhook-signature", "Cookie") if name in bare.headers]
    assert bare.body == EVENT.json


@pytest.mark.parametrize(("token", "key"), [(SECRET, SECRET), ("plain words", b"plain words")])
async def test_the_standard_webhooks_library_verifies_the_signature(sender, receiver, token, key):
    await post(sender, receiver.url("a"), token=token)
    [seen] = receiver.attempts["a"]
    assert Verifier(key).verify(seen.body, dict(seen.headers)) == {"statusUpdate": {"taskId": "é"}}
    with pytest.raises(WebhookVerificationError):
        Verifier(key).verify(seen.body + b" ", dict(seen.headers))


async def test_a_signed_url_is_not_requoted(sender, receiver):
    await post(sender, receiver.url("a") + "?sig=a%2Fb%3D&sp=%7E")
    assert receiver.attempts["a"][0].query == "sig=a%2Fb%3D&sp=%7E"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        (formatdate, 120),
        (lambda at: time.asctime(time.gmtime(at)), 120),
        ("soon", 0),
        ("-5", 0),
        ("²", 0),
    ],
)
async def test_retry_after_is_read_as_seconds_or_as_a_date(sender, receiver, header, seconds):
    receiver.statuses["a"] = 429
    receiver.retry_after["a"] = header(time.time() + seconds) if callable(header) else header
    with pytest.raises(DeliveryError) as refused:
        await post(sender, receiver.url("a"))
    assert refused.value.retry_after == pytest.approx(seconds, abs=10)


async def test_a_redirect_is_a_failure_and_is_not_followed(sender, receiver):
    receiver.statuses["a"] = 307
    with pytest.raises(DeliveryError, match="HTTP 307"):
        await post(sender, receiver.url("a"))
    assert list(receiver.attempts) == ["a"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_the_dialled_address_is_checked_even_where_a_connection_was_open(sender, receiver, host):
    await post(sender, receiver.url("allowed"))
    await sender.configure(WebhookSettings())
    with pytest.raises(DeliveryError, match="loopback"):
        await post(sender, f"http://{host}:{receiver.port}/refused")
    assert list(receiver.attempts) == ["allowed"]


async def test_silence_is_a_failure_whose_text_has_no_url(sender, receiver):
    await sender.configure(WebhookSettings(allow=LOOPBACK.allow, timeout=0.05))
    receiver.statuses["secret-path"] = 0
    with pytest.raises(DeliveryError, match=r"^timed out$"):
        await post(sender, receiver.url("secret-path"))


@pytest.mark.parametrize(
    "url", ["", "hooks.example/a", "ftp://hooks.example", "http://", "http://a b/", "http://a/\r\nX: y", "http://a:x/"]
)
async def test_a_url_that_cannot_be_posted_to_is_refused(sender, url):
    assert sender.url_problem(TaskPushNotificationConfig(url=url)) == "must be an absolute http or https URL"
