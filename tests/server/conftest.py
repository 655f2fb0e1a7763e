import os
from collections.abc import Iterator

import pytest
from serving import Server, serve


@pytest.fixture(scope="session")
def smollm2_folder() -> str:
    return os.environ.get("TREFOIL_SMOLLM2") or pytest.skip("TREFOIL_SMOLLM2 is unset")


@pytest.fixture(scope="session")
def smollm2(smollm2_folder: str) -> Iterator[Server]:
    with serve(
        "--model", smollm2_folder, "--alias", "smol", "--api-key", "sesame"
    ) as server:
        yield server
