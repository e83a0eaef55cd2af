"""IP protocols, by IANA's numbers and keywords."""

import unicodedata

# In order from 0. A number stands where IANA gives no keyword.
_KEYWORDS = """
    hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbn-rcc-mon nvp-ii pup argus emcon xnet chaos udp mux dcn-meas
    hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp dccp 3pc idpr xtp ddp
    idpr-cmtp tp++ il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp gre dsr bna esp ah i-nlsp swipe narp min-ipv4 tlsp skip
    ipv6-icmp ipv6-nonxt ipv6-opts 61 cftp 63 sat-expak kryptolan rvd ippc 68 sat-mon visa ipcv cpnx cphb wsn pvp
    br-sat-mon sun-nd wb-mon wb-expak iso-ip vmtp secure-vmtp vines iptm nsfnet-igp dgp tcf eigrp ospfigp sprite-rpc
    larp mtp ax.25 ipip micp scc-sp etherip encap 99 gmtp ifmp pnni pim aris scps qnx a/n ipcomp snp compaq-peer
    ipx-in-ip vrrp pgm 114 l2tp ddx iatp stp srp uti smp sm ptp isis fire crtp crudp sscopmce iplt sps pipe sctp fc
    rsvp-e2e-ignore mobility-header udplite mpls-in-ip manet hip shim6 wesp rohc ethernet aggfrag nsh
"""
_NAMED = _KEYWORDS.split()

PROTOCOLS = (*_NAMED, *map(str, range(len(_NAMED), 256)))
"""The `protocol` value for each number from 0 to 255."""
PROTOCOL_NUMBERS = {name: number for number, name in enumerate(PROTOCOLS)}

_SPELLINGS = {
    "icmp6": "ipv6-icmp",
    "icmpv6": "ipv6-icmp",
    "ipv6-no": "ipv6-nonxt",
    "ospf": "ospfigp",
    "unknown_transport": None,
}


def keyword(text: str) -> str | None:
    """The keyword for a number or a name. A name that IANA lacks, such as `arp`, is kept."""
    name = unicodedata.normalize("NFKC", text).lower().removesuffix(".")
    digits = name.removesuffix(".0")
    if digits.isdecimal() and len(digits) <= 3 and int(digits) < len(PROTOCOLS):
        return PROTOCOLS[int(digits)]
    return _SPELLINGS.get(name, name)


ICMP_REPLIES = {
    "icmp": {8: 0, 13: 14, 15: 16, 10: 9, 17: 18},
    "ipv6-icmp": {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}
"""The type of message that answers each type of request."""
