"""Made-up traffic for the demo, tests and benchmarks. It says nothing of how well real attacks are caught."""

from tocsin.synthetic.attacks import ATTACKS
from tocsin.synthetic.generator import traffic
from tocsin.synthetic.software_defined import Scenario, sdn
from tocsin.synthetic.zeek import write_zeek

__all__ = ["ATTACKS", "Scenario", "sdn", "traffic", "write_zeek"]
