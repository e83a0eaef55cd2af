"""Which columns say who, where or when, or hold the answer. They give away labels and mean nothing elsewhere."""

import re
from functools import lru_cache

_END = r"(src|source|dst|dest|destination|orig|resp|client|server|remote|local|s|d)"
_LOCATORS = re.compile(r"(^|_)(query|uri|url|referrer|sni|server_name)$")
_NAMES = re.compile(
    "|".join(
        [
            # Row numbers and ids, with the columns that name the data set or the place of capture.
            r"(^|_)(id|ids|uid|uids|uuid|guid|flowid|index|idx|rowid|pkseqid|seq|hash)(_\d+)?$",
            r"^(|_?\d+|no|nr|num|n|row|row_n\w*|record|unnamed(_\d+)?|column_?\d+_?)$",
            r"(^|_)(difficulty|dataset|file|filename|site|sensor|exporter|system_name|stream|path|tunnel_parents)$",
            r"(^|_)(vlan|vni|mpls|snmp|iface|interface|ifindex|asn|as|country|cc|city|geo|region|az)(_|$)",
            # What the sensor or firewall did, and its word on which end is local: context says that for every sensor.
            r"flow_id|^(sampling_rate|sampled|action|argus_direction|local_orig|local_resp)$",
            # A second column that gives the answer, beside the one that was read as the label.
            r"label|(^|_)(attacks?|malicious|benign|anomaly|threat|verdict|truth)(_|$)",
            r"^(y|target|type|class|outcome|(sub_?)?category)(_(id|num|code|name|enc|encoded|binary|multi))?$",
            # Addresses, source ports and times as packet tools and hand-made tables name them.
            rf"^(ip|ipv6|eth|mac)_?(src|dst)$|^{_END}_?(ip|addr)_?(addr|int|num)$",
            r"^(sa|da|sp|client|server|customer|tenant|session|source_transport_port)$",
            r"^frame_(number|time(_epoch|_relative)?)$|^(flow_(start|end)|time_stamp)$|_seen_ms$",
            # What anonymisation adds.
            r"^(src_scope|dst_scope|policy)$",
            # Addresses and names of hosts and people.
            rf"(^|_){_END}?(ip|ipv4|ipv6|addr|address|mac|oui|hop|nexthop|hostname|host|user|username|domain)$",
            r"^(src|source|dst|dest|destination)$|(^|_)(orig|resp)_h$",
            r"(^|_)(subject|issuer|simill?ar_?http)$",
            _LOCATORS.pattern,
            # Source ports and TCP's first sequence numbers are drawn by the host.
            r"(^|_)(s|src|source|orig|client)_?(p|port)$|^[sd]tcpb$",
            # Clock times.
            r"^(time|start|end|stop|first|last|hour|minute|day|weekday|week|month|year|[slet]_?time)$",
            r"(^|_)(ts|timestamp|date|datetime|epoch|at|seen|switched)$",
            r"(^|_)(start|end|stop|first|last|event|arrival|capture)_?(time|seconds|milliseconds|ms)(_\w+)?$",
            # A packet's TTL tells the sender's system and distance. (A DNS answer's lifetime is not one.)
            r"(^|_)[sd]?ttl(_(min|max|mean|avg|std))?$|hop_?limit",
        ]
    )
)

#: Text that holds an address, a date or a time of day, whatever its column is called.
IDENTIFYING_TEXT = (
    r"\d{1,3}(\.\d{1,3}){3}"
    r"|[0-9A-Fa-f]{0,4}:[0-9A-Fa-f]{0,4}:"
    r"|([0-9A-Fa-f]{2}-){5}"
    r"|\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}"
    r"|\d:\d\d"
)


@lru_cache(maxsize=4096)
def is_identity(column: str) -> bool:
    """Whether a flow table column, in its snake_case name, must stay out of every model."""
    return _NAMES.search(column) is not None


def is_locator(column: str) -> bool:
    """Whether a column holds domain names or URLs. They are identity, but their length is not."""
    return _LOCATORS.search(column) is not None
