"""Reading a collection that another program wrote, without changing it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from semantic_retriever.chroma.client import Client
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
    def __init__(self, client: Client, collection: Any) -> None:
        self._client, self._collection = client, collection
        self.size: int = client.call(collection.count)

    def rows(self) -> Iterator[Row]:
        offset = 0
        while page := self.page(offset, self._client.batch):
            offset += len(page)
            yield from page

    def page(self, offset: int, limit: int) -> list[Row]:
        parts = ["documents", "metadatas", "embeddings"]
        got = self._client.call(self._collection.get, offset=offset, limit=limit, include=parts)
        return [
            Row(name, text or "", dict(metadata or {}), vector)
            for name, text, metadata, vector in zip(got["ids"], *map(got.get, parts), strict=True)
        ]


class _Source(Client):
    def existing(self, name: str | None) -> ForeignCollection:
        names = sorted(self.names())
        if name is None and len(names) == 1:
            (name,) = names
        if name not in names:
            wanted = "Choose one with --collection" if name is None else f"None is {brief(name)}"
            raise StorageError(f"The source has the collections {names}. {wanted}.")
        return ForeignCollection(self, self.collection(str(name)).raw)


@contextmanager
def foreign_collection(source: str, name: str | None) -> Iterator[ForeignCollection]:
    """A collection in a persist directory or on a server. A sole one needs no name."""
    with ExitStack() as stack:
        if "://" in source:
            client = _Source.at_url(source)
        else:
            # Chroma writes to whatever it opens, and migrates an older store for good.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _copy_store(Path(source).expanduser(), copy)
            client = _Source.in_folder(copy)
        yield cast(_Source, stack.enter_context(closing(client))).existing(name)


def _copy_store(folder: Path, copy: Path) -> None:
    if not (folder / _DATABASE).is_file():
        raise StorageError(f"{folder} is not a Chroma persist directory: it has no {_DATABASE}.")
    for file in folder.glob(f"{_DATABASE}*"):
        shutil.copyfile(file, copy / file.name)
    for file in folder.glob(f"{_SEGMENTS}/*"):
        (copy / file.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(file, copy / file.parent.name / file.name)
