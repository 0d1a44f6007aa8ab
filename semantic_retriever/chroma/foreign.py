"""Reading a collection that another program wrote, without changing it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.chroma.client import Client, require_chromadb
from semantic_retriever.documents import Floats, Json
from semantic_retriever.errors import StorageError, brief

_DATABASE = "chroma.sqlite3"
_SEGMENTS = "????????-????-????-????-????????????"


class Row(NamedTuple):
    id: str
    text: str
    metadata: Json
    vector: Floats


class ForeignCollection:
    def __init__(self, client: Client, name: str | None) -> None:
        names = sorted(client.inventory())
        if name is None and len(names) == 1:
            (name,) = names
        if name is None or name not in names:
            wanted = "Choose one with --collection" if name is None else f"None is {brief(name)}"
            raise StorageError(f"The source has the collections {names}. {wanted}.")
        self._client, self._name = client, name
        self.size = client.count(name)

    def rows(self) -> Iterator[Row]:
        offset = 0
        while page := self.page(offset, self._client.batch):
            offset += len(page)
            yield from page

    def page(self, offset: int, limit: int) -> list[Row]:
        parts = ["documents", "metadatas", "embeddings"]
        got = self._client.on(self._name, "get", offset=offset, limit=limit, include=parts)
        return [
            Row(name, text or "", dict(metadata or {}), vector)
            for name, text, metadata, vector in zip(got["ids"], *map(got.get, parts), strict=True)
        ]


@contextmanager
def foreign_collection(source: str, name: str | None) -> Iterator[ForeignCollection]:
    """A collection in a persist directory or on a server. A sole one needs no name."""
    require_chromadb("Reading a Chroma collection")
    with ExitStack() as stack:
        copy = None
        if "://" not in source:
            # Chroma writes to whatever it opens, and migrates an older store for good.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _copy_store(Path(source).expanduser(), copy)
        yield ForeignCollection(stack.enter_context(closing(Client(copy or source))), name)


def _copy_store(folder: Path, copy: Path) -> None:
    if not (folder / _DATABASE).is_file():
        raise StorageError(f"{folder} is not a Chroma persist directory: it has no {_DATABASE}.")
    for file in [*folder.glob(f"{_DATABASE}*"), *folder.glob(f"{_SEGMENTS}/*")]:
        (target := copy / file.relative_to(folder)).parent.mkdir(exist_ok=True)
        shutil.copyfile(file, target)
