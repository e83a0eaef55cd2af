import pytest
from incident_frames import NOON

from tocsin import flows, train
from tocsin.flows.live import Polled
from tocsin.site import Home
from tocsin.synthetic import traffic


class Clock:
    def __init__(self):
        self.now = NOON.timestamp()

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def home(tmp_path, clock):
    with Home(tmp_path / "home", clock=clock) as opened:
        yield opened


class Script:
    """A source that gives the batches appended to it."""

    name = "script"

    def __init__(self):
        self.batches = []

    def open(self, state):
        pass

    def close(self):
        pass

    def poll(self, timeout, tally):
        batch = self.batches.pop(0) if self.batches else flows.SCHEMA.to_frame()
        tally.records += len(batch)
        return Polled(batch)

    def feed(self, watcher, *batches):
        self.batches += batches
        while self.batches:
            watcher.step()


@pytest.fixture
def script():
    return Script()


@pytest.fixture(scope="session")
def day():
    """A synthetic day of labelled flows."""
    return flows.read(traffic(8000, seed=3, attack_share=0.2))


@pytest.fixture(scope="session")
def model():
    return train([traffic(8000, seed=4, attack_share=0.2)]).model
