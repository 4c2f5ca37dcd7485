"""The address classifier, as a pure function: nothing here opens a socket."""

from ipaddress import ip_address, ip_network

import pytest

from bindings.webhooks.addresses import host_refusal, refusal
from bindings.webhooks.settings import WebhookSettings
from gateway.webhooks.dispatcher import LONGEST_RETRY, retry_pause

REFUSED = {
    "unspecified": "0.0.0.0 0.1.2.3 ::",
    "loopback": "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
    "private": "10.0.0.0 10.255.255.255 172.16.0.1 172.31.255.255 192.168.1.1 fc00::1 fd00:ec2::254 ::ffff:10.0.0.1",
    "link-local": "169.254.169.254 fe80::1 fe80::1%eth0 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe",
    "carrier-grade NAT": "100.64.0.1 100.100.100.200 100.127.255.255 ::ffff:100.64.0.1",
    "cloud platform": "168.63.129.16",
    "multicast": "224.0.0.1 239.255.255.250 ff02::1 ff0e::1",
    "6to4": "2002:7f00:1:: 192.88.99.1",
    "documentation": "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1",
    "benchmarking": "198.18.0.1 198.19.255.255",
    "reserved": "255.255.255.255 240.0.0.1 192.0.0.192 2001::1 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b:1::1 fec0::1 100::1",
}
PUBLIC = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2600::1 2a00::1"


@pytest.mark.parametrize(("kind", "addresses"), REFUSED.items())
def test_an_address_that_is_not_public_is_refused_by_name(kind, addresses):
    assert {address: refusal(ip_address(address), []) for address in addresses.split()} == dict.fromkeys(
        addresses.split(), kind
    )


@pytest.mark.parametrize("address", [*PUBLIC.split(), "::ffff:11.0.0.0", "64:ff9b::b00:0"])
def test_a_public_address_passes(address):
    assert refusal(ip_address(address), []) is None


def test_an_allowed_range_opens_that_range_alone():
    allow = [ip_network("10.1.0.0/16")]
    answers = [refusal(ip_address(each), allow) for each in ("10.1.2.3", "::ffff:10.1.2.3", "10.2.0.0", "127.0.0.1")]
    assert answers == [None, None, "private", "loopback"]


@pytest.mark.parametrize(
    ("host", "kind"),
    [
        ("localhost", "loopback"),
        ("app.localhost.", "loopback"),
        ("127.0.0.1.", "loopback"),
        ("::1", "loopback"),
        ("127.1", "malformed"),
        ("2130706433", "malformed"),
        ("0x7f000001", "malformed"),
        ("0177.0.0.1", "malformed"),
        ("hooks.example", None),
        ("1password.example", None),
    ],
)
def test_a_host_is_judged_as_far_as_its_spelling_goes(host, kind):
    assert host_refusal(host, []) == kind


def test_localhost_follows_the_allowed_ranges():
    assert host_refusal("localhost", [ip_network("127.0.0.0/8")]) is None


def test_a_range_that_does_not_parse_is_a_config_error():
    with pytest.raises(ValueError, match=r"10\.1\.0\.0/33"):
        WebhookSettings(allow=("10.1.0.0/33",))


def test_retries_slow_down_to_a_ceiling_and_are_spread_out():
    assert retry_pause(1) <= 0.5 < retry_pause(4) < retry_pause(8)
    pauses = {retry_pause(10_000) for _ in range(20)}
    assert len(pauses) > 1
    assert all(LONGEST_RETRY / 2 <= pause <= LONGEST_RETRY for pause in pauses)
