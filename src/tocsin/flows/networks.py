"""Networks that mean the same at every site, and the columns that say where an address lay once it is hidden."""

from ipaddress import IPv4Network, IPv6Network, ip_network

Network = IPv4Network | IPv6Network

PRIVATE_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))
#: Addresses that never leave a site, whichever networks it owns; and those that stand for many hosts or none.
LINK_NETWORKS = tuple(map(ip_network, ("169.254.0.0/16", "127.0.0.0/8", "fe80::/10", "::1/128")))
GROUP_NETWORKS = tuple(map(ip_network, ("224.0.0.0/4", "255.255.255.255/32", "0.0.0.0/32", "ff00::/8", "::/128")))

#: Anonymised flows have these columns, each with one of `SCOPES`. They outrank what the address itself suggests.
SCOPE_COLUMNS = {"src_addr": "src_scope", "dst_addr": "dst_scope"}
SCOPES = ("away", "home", "group")
