"""Incidents in the forms that other tools take. `eve` and `ocsf` give one line of JSON for each incident."""

from tocsin.response.outputs.eve import eve
from tocsin.response.outputs.ocsf import ocsf

__all__ = ["eve", "ocsf"]
