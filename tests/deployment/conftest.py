import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from deployment.cluster import PATIENCE, free_address, states, until

from tocsin.deployment import HubFolder, keys
from tocsin.deployment.hub import service as hub_service
from tocsin.deployment.site import service as site_service
from tocsin.deployment.site.enrolment import join


class Together:
    """A hub and sites whose services are threads of this process. They still talk over TLS on loopback."""

    def __init__(self, root):
        self.root, self.ahead = root, timedelta(0)
        self.hub = HubFolder.create(root / "hub", free_address())
        self.hub.clock = lambda: keys.now() + self.ahead
        self._threads, self._services = ThreadPoolExecutor(8), {}

    def start_hub(self, **settings):
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        self.hub.settings_path.write_text(lines + self.hub.settings_path.read_text())
        service = self._start("hub", hub_service.serve, self.hub)
        until(lambda: self.hub.service_note()[1] is not None or (service.done() and service.result()))

    def invite(self, name):
        return self.hub.invite([name], self.root)[0]

    def join(self, name, **options):
        return join(self.root / name, self.invite(name), **options)

    def start(self, site, **options):
        """The service's future."""
        return self._start(site.site_name, site_service.serve, site, **options)

    def connect(self, site, **options):
        service = self.start(site, **options)
        until(lambda: states(self.hub)[site.site_name] == "connected" or (service.done() and service.result()))
        return service

    def stop(self, name):
        stop, service = self._services.pop(name)
        stop.set()
        return service.exception(PATIENCE)

    def close(self):
        return {name: self.stop(name) for name in reversed(list(self._services))}

    def _start(self, name, serve, folder, **options):
        stop = threading.Event()
        self._services[name] = stop, self._threads.submit(serve, folder, stop, **options)
        return self._services[name][1]


@pytest.fixture
def together(tmp_path):
    together = Together(tmp_path)
    yield together
    assert not together.close().get("hub")
