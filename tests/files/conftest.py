import pytest

from semantic_retriever import read_files
from tests.cli.conftest import run, stored, surroundings, write  # noqa: F401


@pytest.fixture
def read():
    """The sources of a file's records by the rest of their ids, without the file's name."""

    def read(name, id_field=None, **options):
        files = read_files(name, id_field=id_field, **options)
        records = list(files)
        for record in records:
            record.source.pop("file_name", None)
        return {record.id.removeprefix(files.files[0].id): record.source for record in records}

    return read


@pytest.fixture
def text(read):
    """The text of a file that is one document."""
    return lambda name: read(name)[""]["text"]
