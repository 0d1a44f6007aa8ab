import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from semantic_retriever import SemanticIndex
from tests.fakes import MAPPING, WordEncoder

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking through real servers takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.servers"]


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test files, with `cases/` and `data/` in it."""
    folder = os.environ.get("SEMANTIC_RETRIEVER_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("SEMANTIC_RETRIEVER_TEST_DATA does not name a folder")
    return Path(folder)


@pytest.fixture
def encoder():
    return WordEncoder()


@pytest.fixture
def open_index(tmp_path, encoder):
    """Opens the test's index, by default with one field `text` on `encoder`."""
    with ExitStack() as stack:

        def open_index(mapping=MAPPING, *, path=tmp_path / "index", models=None, **options):
            models = {"words": encoder, **(models or {})}
            return stack.enter_context(SemanticIndex(path, mapping, models=models, **options))

        yield open_index


@pytest.fixture
def index(open_index):
    return open_index()
