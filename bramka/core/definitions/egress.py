"""Where an agent's HTTP tools may connect. These rules only judge: they look up no name and open no socket."""

import re
from collections.abc import Sequence
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from bramka.core.base.data import Strict, clip
from bramka.core.base.limits import Duration

Address = IPv4Address | IPv6Address

_PORTS = {"https": 443, "http": 80}
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_IPV6 = ip_network("2000::/3")
# Cloud metadata services hand out the machine's own credentials. Most are link-local, and these are the rest.
_METADATA = tuple(map(ip_address, ["100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"]))
# Older releases of Python call these global.
_SPECIAL = tuple(map(ip_network, ["192.0.0.0/24", "2002::/16"]))


class Origin(NamedTuple):
    """A scheme, a host and a port, in one spelling. Credentials belong to one origin."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        """Raises `ValueError` for a URL that two parsers might read differently."""
        parts = urlsplit(url)
        if parts.scheme not in _PORTS:
            raise ValueError("it must start with https:// or http://")
        if "@" in parts.netloc:
            raise ValueError("it must not hold a user name or password")
        host = parts.hostname or ""
        if address := _literal(host):
            host = str(address)
        elif not _NAME.fullmatch(host := host.removesuffix(".")) or _NUMBER.fullmatch(host.rpartition(".")[2]):
            raise ValueError("its host must be a name in ASCII (xn--… for other letters), or a plain IP address")
        return cls(parts.scheme, host, _PORTS[parts.scheme] if parts.port is None else parts.port)

    def covers(self, other: "Origin") -> bool:
        named = other.host.endswith(self.host[1:]) if self.host.startswith("*.") else other.host == self.host
        return named and (self.scheme, self.port) == (other.scheme, other.port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")


class Egress(Strict):
    """Where an agent's HTTP tools and remote MCP servers may connect. By default that is nowhere.

    For each request and each redirect, Bramka checks the host, resolves it once, checks every address, and connects to
    an address that it has checked. No policy can allow a link-local, multicast or known cloud metadata address. TLS is
    verified against the name, so set `SSL_CERT_FILE` for a private authority. A tool whose own host is not listed is
    withheld, and the audit log says why.

    The policy limits where data can go, and not what goes there. It does not bind your own Python code, a stdio MCP
    server, the model's API or notices. Only `hosts` and `networks` apply to a remote MCP server. `*.example.com` does
    not cover `example.com` itself, and a listed IP address needs no entry in `networks`.

    Attributes:
        hosts: Such as `api.example.com`, `*.example.com` or `http://billing.internal:8080`. A bare name means HTTPS on
            port 443.
        networks: The private ranges that a listed name may resolve to, such as `10.20.0.0/16`.
        max_bytes: The size of an HTTP tool's answer, before and after decompression.
        timeout: For an HTTP tool's whole request, with its look-ups, redirects and body.
        redirects: How many of them a read follows. At most 20.

    Example:
        ```python
        Agent("support", model="claude-sonnet-5-6", tools=[refund], egress=Egress(hosts=["pay.example.com"]))
        ```
    """

    hosts: Sequence[str] = ()
    networks: Sequence[str] = ()
    max_bytes: int = Field(default=5_000_000, gt=0)
    timeout: Duration = timedelta(seconds=30)
    redirects: int = Field(default=5, ge=0, le=20)

    @field_validator("hosts")
    @classmethod
    def _are_hosts(cls, hosts: Sequence[str]) -> Sequence[str]:
        for position, host in enumerate(hosts, 1):
            try:
                _listed(host)
            except ValueError as error:
                raise ValueError(f"host {position} of the list cannot be used: {error}") from None
        return tuple(hosts)

    @field_validator("networks")
    @classmethod
    def _are_networks(cls, networks: Sequence[str]) -> Sequence[str]:
        return tuple(str(ip_network(network.strip())) for network in networks)

    def refusal(self, origin: Origin) -> str | None:
        """Why no request may go to `origin`, or `None`."""
        if any(_listed(host).covers(origin) for host in self.hosts):
            return None
        return f"{clip(str(origin), 300)} is not among the hosts of the agent's egress policy"

    def address_refusal(self, origin: Origin, resolved: str) -> str | None:
        """Why no connection may go to an address that `origin` resolved to, or `None`."""
        given = ip_address(resolved)
        address = _unwrapped(given)
        if address.is_link_local or address.is_multicast or address.is_unspecified or address in _METADATA:
            return f"{origin} has the address {address}, which no egress policy can allow"
        if _is_public(address) or any(address in ip_network(network) for network in self.networks):
            return None
        if _literal(origin.host) == given:  # Listing an address is as explicit as listing its network.
            return self.refusal(origin)
        return f"{origin} has the private address {address}, which is not in the networks of the agent's egress policy"


def _listed(entry: str) -> Origin:
    url = entry.strip() if "://" in entry else f"https://{entry.strip()}"
    parts = urlsplit(url)
    if parts.path not in ("", "/") or parts.query or parts.fragment:
        raise ValueError("it allows a whole host, so it cannot have a path")
    origin = Origin.of(url)
    if origin.host.startswith("*.") and origin.host.count(".") < 2:
        raise ValueError("a wildcard needs a domain, as in *.example.com")
    return origin


def _literal(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for."""
    if isinstance(address, IPv4Address):
        return address
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address


def _is_public(address: Address) -> bool:
    routed = isinstance(address, IPv4Address) or address in _GLOBAL_IPV6
    return routed and address.is_global and not any(address in network for network in _SPECIAL)
