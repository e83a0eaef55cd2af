import pytest

from tocsin.flows import Tally, read


@pytest.fixture(scope="session")
def meter(tmp_path_factory):
    """The flows in a capture's bytes, and the tally."""
    path = tmp_path_factory.mktemp("captures") / "capture"

    def run(content):
        path.write_bytes(content)
        tally = Tally()
        return read(path, tally=tally), tally

    return run
