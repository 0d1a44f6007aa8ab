"""One id for each file, whichever way it is named, and never one id for two files.

The ledger keeps with each document where it was read from, which is what `--prune` goes by too.
"""

import filecmp
import json
import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.cli.files import SourceFile
from semantic_retriever.errors import brief
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.text.unicode import normalized

_PART = re.compile(r"#(?:page=|row=|sheet=.*&row=)\d+$")


class Source(NamedTuple):
    """Where a document was read from.

    A file has its path as it was typed and with links resolved, since either may stay the same
    while the other changes. `folder` is the one that was named, and `tenant` is `--tenant`.
    `role_option` is `--role`, and `names_roles` says that the document gave its roles itself.
    """

    typed: str
    resolved: str
    folder: str | None
    file_id: str | None
    tenant: str | None
    role_option: tuple[str, ...] = ()
    names_roles: bool = False

    @classmethod
    def parse(cls, origin: bytes) -> "Source":
        source = cls(*json.loads(origin))
        return source._replace(role_option=tuple(source.role_option))

    def dump(self) -> bytes:
        return json.dumps(self).encode()

    def is_file_of(self, other: "Source") -> bool:
        return self.typed == other.typed or self.resolved == other.resolved

    def is_missing_from(self, named: Path) -> bool:
        """Whether the file was in this folder, and has gone."""
        places = (self.typed, os.path.abspath(named)), (self.resolved, named.resolve())
        return any(
            Path(path).is_relative_to(folder) and not os.path.lexists(path)
            for path, folder in places
        )


class FileIds:
    """What one tenant has stored from files.

    `sources` is by document id. `claimed` has the files of this run, by their ids.
    """

    def __init__(self, ledger: Ledger, tenant: str, *, prefix: str, replace: bool) -> None:
        self.sources: dict[str, Source] = {}
        self.claimed: dict[str, Source] = {}
        self._prefix, self._replace = prefix, replace
        #: By their NFC form, the ids that are not on record as a file's.
        self._unrecorded: dict[str, str] = {}
        self._by_path: dict[str, Source] = {}
        #: The id that each named folder stands for.
        self._folders: dict[Path, str] = {}
        self._taken_over: set[str] = set()
        self._parts: defaultdict[str | None, list[str]] = defaultdict(list)
        ledger.read(lambda reader: self._load(reader, tenant))
        self._stored = {source.file_id: source for source in self.sources.values()}

    def claim(self, file: SourceFile, part: str, source: Source) -> Source:
        """`source` with its file's id. Raises a ValueError if that belongs to another file."""
        known = self._by_path.get(source.resolved) or self._by_path.get(source.typed)
        file_id = known.file_id if known and known.file_id else self._new_id(file, part, source)
        source = source._replace(file_id=file_id, folder=(known or source).folder or source.folder)
        holder = self._holder(file_id, part)
        if holder and not holder.is_file_of(source):
            replacing = self._replace and file_id not in self.claimed
            if replacing or not os.path.isfile(holder.resolved):  # It may have been moved.
                self._taken_over.add(file_id)
            elif filecmp.cmp(holder.resolved, source.resolved, shallow=False):
                source = holder  # A copy loses nothing, and the id stays the original's.
            else:
                raise ValueError(
                    f"its id, {brief(file_id)}, belongs to another file, {holder.typed}. Give "
                    "this one an id of its own with --prefix, or let it take over with --replace"
                )
        self.claimed[file_id] = source
        self._note(source)
        return source

    def parts(self, file_id: str | None) -> list[str]:
        """The ids of a file's stored documents, with those that are only named like one."""
        return self._parts.get(file_id, [])

    def earlier(self, document_id: str, file_id: str | None) -> Source | None:
        """How the document was last read, or its file if it is a new page or row."""
        return self.sources.get(document_id) or (self._stored.get(file_id) if file_id else None)

    def is_doubtful(self, source: Source, document_id: str) -> bool:
        """Whether the document replaces one that may have come from another file."""
        if source.file_id is None:
            earlier = self.sources.get(document_id)
            return earlier is not None and not earlier.is_file_of(source)
        return source.file_id in self._taken_over or document_id in self._unrecorded

    def earlier_spelling(self, document_id: str) -> str | None:
        """The id under which a file's name was stored as it was on disk, and not in NFC."""
        stored = self._unrecorded.get(document_id)
        return None if stored == document_id else stored

    def _holder(self, file_id: str, part: str) -> Source | None:
        """A file that was replaced by a shorter one still holds its last parts, but not the id."""
        stored = self.sources.get(file_id + part)
        if stored is None or stored.file_id != file_id:
            stored = self._stored.get(file_id)
        return self.claimed.get(file_id) or stored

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
        parse = cache(Source.parse)
        for page in reader.pages_after(reader.tenant(tenant).key, 0):
            for ref in page:
                document_id = ref.id.decode()
                if ref.origin:
                    self.sources[document_id] = parse(ref.origin)
                if not (file_id := parse(ref.origin).file_id if ref.origin else None):
                    self._unrecorded[name := normalized(document_id)] = document_id
                    file_id = _PART.sub("", name)
                self._parts[file_id].append(document_id)
        for source in dict.fromkeys(self.sources.values()):
            self._note(source)

    def _note(self, source: Source) -> None:
        if source.file_id is None:
            return
        self._by_path[source.typed] = self._by_path[source.resolved] = source
        if source.folder and Path(source.typed).is_relative_to(source.folder):
            inside = normalized(f"/{Path(source.typed).relative_to(source.folder).as_posix()}")
            if source.file_id.endswith(inside):
                self._folders.setdefault(Path(source.folder), source.file_id.removesuffix(inside))
