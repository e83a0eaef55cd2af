import pytest
from made_flows import day_of

import tocsin


@pytest.fixture(scope="session")
def model():
    """Trained at three synthetic sites, none of them site 0."""
    return tocsin.train([day_of(6000, site=site) for site in (1, 2, 3)]).model
