"""A federation across machines: certificates, connections, the hub's and a site's services, and their records.

FLARE is imported only by what connects, so reading a status costs little and works on any system.
"""

from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.rehearsing import rehearsal
from tocsin.deployment.site.folder import SiteFolder
from tocsin.deployment.status import HubStatus, SiteStatus, hub_status, site_status

__all__ = ["HubFolder", "HubStatus", "SiteFolder", "SiteStatus", "hub_status", "rehearsal", "site_status"]
