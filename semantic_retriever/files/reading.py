"""One pass over some sources, in which a file that cannot be read costs only itself."""

import dataclasses
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from typing import Any

from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json, Record, checked_name, name_of
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.kinds import Item, Reader
from semantic_retriever.files.layout import Layout
from semantic_retriever.files.lines import Entry
from semantic_retriever.files.messages import counted, located, note, option
from semantic_retriever.files.sources import KINDS, LINES, SourceFile, find_files
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.mapping import default_mapping
from semantic_retriever.schema.validation import validate

Source = str | os.PathLike[str]
#: The records of a larger file may not fit in memory, so it is checked first and then read again.
_HELD_BYTES = 2**20


def read_files(
    path: Source | Iterable[Source],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    id_field: str | None = None,
    prefix: str = "",
    roles: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    mapping: Mapping[str, Any] | None = None,
    field: str | None = None,
) -> "Files":
    """Yield the records that `ingest` would store, for `upsert`, `sync` and `index.ingest`.

    A file that cannot be read is passed over, and a `DocumentError` names it at the very end. So
    `upsert` stores the others, and `sync` deletes nothing. Notes go to the log.

    Args:
        path: A file, a folder, or a list of them.
        encoding: That of the text files, where it is not recognised.
        delimiter: What parts the cells of a CSV file, where that is unclear.
        header_row: The number of each table's header row, from 1, or 0 if there is none.
        id_field: The key or column that holds the id, in place of `_id`.
        prefix: Goes before the ids that are made from a file's name.
        roles: The `allowed_roles` of the documents that name none themselves.
        metadata: Keys for every document that lacks them, such as one for `sync` to filter on.
        mapping: The index's mapping, which says where text goes and which types cells have.
        field: The field that takes the text. The default is the first semantic one.
    """
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise DocumentError(f"{option('delimiter')} is one character, not {brief(delimiter)}.")
    if header_row is not None and (type(header_row) is not int or header_row < 0):
        raise DocumentError(f"{option('header_row')} is 0 or more, not {brief(header_row)}.")
    try:
        "x".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise DocumentError(f"{option('encoding')} {brief(encoding)} is not known.") from None
    note.cache_clear()
    paths = [path] if isinstance(path, str | os.PathLike) else path
    files = [file for source in paths for file in find_files(source, prefix)]
    defaults = dict(metadata or {})
    if roles is not None:
        defaults[ROLES_KEY] = [roles] if isinstance(roles, str) else list(roles)
    mapping = mapping or default_mapping(field=field or "text")
    layout = Layout(mapping, field, id_field, encoding, delimiter, header_row)
    return Files(files, layout, prefix, defaults)


@dataclasses.dataclass(repr=False)
class Files(Iterator[Record]):
    """The records of some files, read as they are needed. `left_out` says why, for each file."""

    files: list[SourceFile]
    _layout: Layout
    prefix: str
    _defaults: Json
    left_out: dict[SourceFile, str] = dataclasses.field(default_factory=dict)

    def use_mapping(self, mapping: Mapping[str, Any]) -> None:
        self._layout = dataclasses.replace(self._layout, declared=mapping)

    def __next__(self) -> Record:
        return next(self._records)

    @cached_property
    def items(self) -> Iterator[Item]:
        """The records with where each was read, and the first lines of exports."""
        return chain.from_iterable(map(self._of_file, self.files))

    def peek(self) -> Item | None:
        first = list(islice(self.items, 1))
        self.items = chain(first, self.items)
        return first[0] if first else None

    @cached_property
    def _records(self) -> Iterator[Record]:
        for item in (item for item in self.items if isinstance(item, Entry)):
            # A record has no other place for a tenant that was named beside it.
            source = ({} if item.tenant is None else {TENANT_KEY: item.tenant}) | item.record.source
            yield dataclasses.replace(item.record, source=source)
        if self.left_out:
            causes = " ".join(self.left_out.values())
            raise DocumentError(f"Left out {counted(len(self.left_out), 'file')}. {causes}")

    def _of_file(self, file: SourceFile) -> Iterator[Item]:
        """A file is given whole or not at all. Only a pipe and named JSON Lines stream."""
        try:
            with located(file.name):
                items = self._checked(file)
                head, lines = list(islice(items, 1)), file.kind in LINES or file.kind not in KINDS
                exported = not all(isinstance(item, Entry) for item in head)
                if not lines and file.kind not in (".csv", ".tsv", ".json"):
                    head += items
                elif os.path.isfile(file.path or "") and (exported or file.folder or not lines):
                    if os.path.getsize(file.name) <= _HELD_BYTES:
                        head += items
                    else:
                        deque(items, maxlen=0)
                        head, items = [], self._checked(file)
                yield from chain(head, items)
        except DocumentError as error:
            self.left_out[file] = str(error)
        except OSError as error:
            self.left_out[file] = f"{file.name}: {error.strerror}."

    def _checked(self, file: SourceFile) -> Iterator[Item]:
        catalog: Catalog | None = Catalog(self._layout.mapping.written)
        for item in Reader(file, self._layout).items():
            if not isinstance(item, Entry):
                catalog = None  # An export brings a mapping of its own.
                yield item
                continue
            record = dataclasses.replace(item.record, source=self._defaults | item.record.source)
            with located(item.place):
                checked_name(record.id, "the id")
                if self.prefix and item.part is None:
                    raise ValueError(
                        f"{option('prefix')} is for ids made from a file's name, and this document "
                        f"has its own, {brief(record.id)}. Leave it out, and make that unique"
                    )
                tenants = item.tenant, record.source.get(TENANT_KEY, item.tenant)
                if item.tenant is not None and name_of(tenants[0]) != name_of(tenants[1]):
                    raise ValueError(f"it names two tenants, {brief(tenants)}")
            if catalog:  # What the index would refuse would end an upsert of the other files.
                try:
                    validate(Record(record.id, record.source), catalog, scoped=True, embedding=True)
                except DocumentError as error:
                    raise DocumentError(f"{item.place}: {error}") from None
            yield item._replace(record=record)
