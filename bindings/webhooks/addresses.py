"""Which addresses a caller's webhook may reach. Pure functions.

The ranges are spelled out because `ipaddress.is_global` accepts multicast, NAT64 and 6to4 addresses, and its answers
change between Python releases.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# The first match names the address, so a range comes before any that contains it.
_NOT_PUBLIC = [
    (ip_network(network), name)
    for network, name in (
        ("0.0.0.0/8", "unspecified"),
        ("10.0.0.0/8", "private"),
        ("100.64.0.0/10", "carrier-grade NAT"),
        ("127.0.0.0/8", "loopback"),
        ("168.63.129.16/32", "cloud platform"),  # Azure's host endpoint, which looks public
        ("169.254.0.0/16", "link-local"),
        ("172.16.0.0/12", "private"),
        ("192.0.0.0/24", "reserved"),
        ("192.0.2.0/24", "documentation"),
        ("192.88.99.0/24", "6to4"),
        ("192.168.0.0/16", "private"),
        ("198.18.0.0/15", "benchmarking"),
        ("198.51.100.0/24", "documentation"),
        ("203.0.113.0/24", "documentation"),
        ("224.0.0.0/4", "multicast"),
        ("240.0.0.0/4", "reserved"),
        ("::/128", "unspecified"),
        ("::1/128", "loopback"),
        ("2001::/23", "reserved"),  # Teredo, among others
        ("2001:db8::/32", "documentation"),
        ("2002::/16", "6to4"),
        ("3fff::/20", "documentation"),
        ("fc00::/7", "private"),
        ("fe80::/10", "link-local"),
        ("ff00::/8", "multicast"),
        # All that is left outside 2000::/3, the global unicast range.
        ("::/3", "reserved"),
        ("4000::/2", "reserved"),
        ("8000::/1", "reserved"),
    )
]

# These reach the IPv4 address in their last 32 bits: mapped addresses, and NAT64's well-known prefix.
_CARRY_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))


def refusal(address: Address, allow: Sequence[Network]) -> str | None:
    """The kind of address this is, if it is neither public nor allowed."""
    if any(address in network for network in _CARRY_IPV4):
        address = IPv4Address(address.packed[-4:])
    if any(address in network for network in allow):
        return None
    return next((name for network, name in _NOT_PUBLIC if address in network), None)


def host_refusal(host: str, allow: Sequence[Network]) -> str | None:
    """The same for a URL's host, as far as can be told without resolving it."""
    name = host.rstrip(".")
    if name.rpartition(".")[2] == "localhost":
        return refusal(IPv4Address("127.0.0.1"), allow) and refusal(IPv6Address("::1"), allow)
    try:
        return refusal(ip_address(name), allow)
    except ValueError:
        # No top-level domain starts with a digit: this is an address spelled like 127.1 or 0x7f000001.
        return "malformed" if name.rpartition(".")[2][:1].isdigit() else None
