"""One id for each file, whichever way it is named, and never one id for two files.

The ledger keeps with each document where it was read from, which is what `--prune` goes by too.
"""

import filecmp
import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.cli.files import SourceFile
from semantic_retriever.errors import brief
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.text.unicode import normalized


class Source(NamedTuple):
    """Where a document was read from.

    A file has its path as it was typed and with links resolved, since either may stay the same
    while the other changes. `folder` is the one that was named, and `tenant` is `--tenant`.
    """

    typed: str
    resolved: str
    folder: str | None
    file_id: str | None
    tenant: str | None

    def dump(self) -> bytes:
        return json.dumps(self).encode()

    def lies_in(self, named: Path) -> bool:
        typed, resolved = Path(self.typed), Path(self.resolved)
        return typed.is_relative_to(os.path.abspath(named)) or resolved.is_relative_to(
            named.resolve()
        )


class FileIds:
    """What one tenant has stored from files. `sources` is by document id."""

    def __init__(self, ledger: Ledger, tenant: str, *, prefix: str, replace: bool) -> None:
        self.sources: dict[str, Source] = {}
        self._prefix, self._replace = prefix, replace
        #: By their NFC form, the ids of documents whose file is not on record.
        self._unrecorded: dict[str, str] = {}
        self._by_path: dict[str, Source] = {}
        self._by_file_id: dict[str, Source] = {}
        #: The id that each named folder stands for.
        self._folders: dict[Path, str] = {}
        self._taken_over: set[str] = set()
        ledger.read(lambda reader: self._load(reader, tenant))
        self._stored = dict(self._by_file_id)

    def file_id(self, file: SourceFile, part: str, source: Source) -> Source:
        """`source` with its file's id. Raises a ValueError if that belongs to another file."""
        known = self._by_path.get(source.resolved) or self._by_path.get(source.typed)
        file_id = known.file_id if known and known.file_id else self._new_id(file, part, source)
        if not known and (holder := self._by_file_id.get(file_id)):
            replaceable = self._replace and holder is self._stored.get(file_id)
            if not replaceable and _differ(holder.resolved, source.resolved):
                raise ValueError(
                    f"its id, {brief(file_id)}, belongs to another file, {holder.typed}. Give "
                    "this one an id of its own with --prefix, or let it take over with --replace"
                )
            self._taken_over.add(file_id)
        source = source._replace(file_id=file_id, folder=(known or source).folder or source.folder)
        self._note(source)
        return source

    def is_doubtful(self, source: Source, document_id: str) -> bool:
        """Whether the document replaces one that may have come from another file."""
        return source.file_id in self._taken_over or document_id in self._unrecorded

    def earlier_spelling(self, document_id: str) -> str | None:
        """The id under which a file's name was stored as it was on disk, and not in NFC."""
        stored = self._unrecorded.get(document_id)
        return None if stored == document_id else stored

    def _new_id(self, file: SourceFile, part: str, source: Source) -> str:
        if self._prefix:
            return normalized(f"{self._prefix.rstrip('/')}/{file.id}")
        path = Path(source.typed)
        for folder in reversed(path.parents):
            if folder in self._folders:
                return normalized(f"{self._folders[folder]}/{path.relative_to(folder).as_posix()}")
        # It may have been stored, with no record of its path, when a folder above it was named.
        names = range(file.id.count("/") + 1, len(path.parts))
        longer = (normalized("/".join(path.parts[-count:])) for count in names)
        return next(
            (name for name in longer if name + part in self._unrecorded), normalized(file.id)
        )

    def _load(self, reader: Reader, tenant: str) -> None:
        parse = cache(lambda origin: Source(*json.loads(origin)))
        for page in reader.pages_after(reader.tenant(tenant).key, 0):
            for ref in page:
                if ref.origin:
                    self.sources[ref.id.decode()] = parse(ref.origin)
                else:
                    self._unrecorded[normalized(ref.id.decode())] = ref.id.decode()
        for source in dict.fromkeys(self.sources.values()):
            self._note(source)

    def _note(self, source: Source) -> None:
        if source.file_id is None:
            return
        self._by_file_id[source.file_id] = source
        self._by_path[source.typed] = self._by_path[source.resolved] = source
        if source.folder and Path(source.typed).is_relative_to(source.folder):
            inside = normalized(f"/{Path(source.typed).relative_to(source.folder).as_posix()}")
            if source.file_id.endswith(inside):
                self._folders.setdefault(Path(source.folder), source.file_id.removesuffix(inside))


def _differ(earlier: str, later: str) -> bool:
    """A file that has gone may have been moved, and a copy loses nothing."""
    return os.path.isfile(earlier) and not filecmp.cmp(earlier, later, shallow=False)
