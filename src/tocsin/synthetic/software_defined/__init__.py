"""A made-up software-defined network, with a zero-trust policy and a log of logins."""

from tocsin.synthetic.software_defined.scenario import Scenario, sdn

__all__ = ["Scenario", "sdn"]
