"""The sources that Tocsin knows by their column names."""

from collections.abc import Iterable

from tocsin.flows.layouts.cic import CIC
from tocsin.flows.layouts.datasets import KDD, NF, TON_IOT, UNSW
from tocsin.flows.layouts.layout import Layout, key
from tocsin.flows.layouts.sensors import ARGUS, AWS_VPC, NFDUMP
from tocsin.flows.layouts.tables import FLOW_TABLE, TABLE
from tocsin.flows.layouts.zeek import ZEEK

# The first that matches is taken.
LAYOUTS = {
    layout.name: layout for layout in (FLOW_TABLE, TON_IOT, ZEEK, KDD, UNSW, NF, CIC, NFDUMP, ARGUS, AWS_VPC, TABLE)
}


def recognise(header: Iterable[str]) -> Layout:
    keys = set(map(key, header))
    for layout in LAYOUTS.values():
        if any(keys.issuperset(map(key, group.split())) for group in layout.marks):
            return layout
    return TABLE
