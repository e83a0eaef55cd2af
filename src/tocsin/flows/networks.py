"""Networks that mean the same at every site, and the columns that say where an address lay once it is hidden."""

from ipaddress import IPv4Network, IPv6Network, ip_address, ip_interface, ip_network

Network = IPv4Network | IPv6Network

PRIVATE_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))
#: Addresses that never leave a site, whichever networks it owns; and those that stand for many hosts or none.
LINK_NETWORKS = tuple(map(ip_network, ("169.254.0.0/16", "127.0.0.0/8", "fe80::/10", "::1/128")))
GROUP_NETWORKS = tuple(map(ip_network, ("224.0.0.0/4", "255.255.255.255/32", "0.0.0.0/32", "ff00::/8", "::/128")))

#: Anonymised flows have these columns, each with one of `SCOPES`. They outrank what the address itself suggests.
SCOPE_COLUMNS = {"src_addr": "src_scope", "dst_addr": "dst_scope"}
SCOPES = ("away", "home", "group")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_network(written: object) -> Network:
    """An address or network that a person wrote, in the form that flows' addresses have. Raises ValueError."""
    try:
        given = ip_interface(str(written).strip())
    except ValueError:
        raise ValueError(f"{written!r} is not an address or a network, such as 10.0.0.5 or 10.0.0.0/24") from None
    if int(given.ip) != int(given.network.network_address):
        raise ValueError(f"{written} could mean the host {given.ip} or the network {given.network}; write one of those")
    if mapped := getattr(given.ip, "ipv4_mapped", None):
        return ip_network((mapped, given.network.prefixlen - 96))
    return given.network
