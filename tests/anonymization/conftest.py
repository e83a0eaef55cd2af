import pytest

from tocsin import flows
from tocsin.anonymization import Key
from tocsin.synthetic import traffic, write_zeek


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Keys are made here, never in the user's home."""
    monkeypatch.setenv("TOCSIN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def key():
    return Key(bytes(range(32)))


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    """A synthetic day, as a labelled Zeek log."""
    path = tmp_path_factory.mktemp("logs") / "conn.log"
    write_zeek(traffic(4000, seed=1, attack_share=0.2), path, labelled=True)
    return path


@pytest.fixture(scope="session")
def day(log):
    return flows.read(log)
