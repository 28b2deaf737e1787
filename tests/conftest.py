import json
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("CLTR_DATA"):
        pytest.skip("CLTR_DATA does not name a folder of public data")
    return Path(os.environ["CLTR_DATA"]).resolve()


@pytest.fixture(scope="session")
def worked():
    """Values made by plain enumeration, independently of this code."""
    return json.loads((Path(__file__).parent / "fixtures" / "worked-examples.json").read_text())
