"""Where a tenant's documents were read from, which keeps a file's id and guides pruning."""

import json
import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.lines import PART
from semantic_retriever.files.sources import SourceFile, id_under
from semantic_retriever.ledger import Reader
from semantic_retriever.text.unicode import normalized


class Origin(NamedTuple):
    """A file has its path as typed and with links resolved, since either may outlive the other.

    `folder` is the one that was named, and `tenant` the one that the run was given. `file_id` is
    None for a document that has an id of its own.
    """

    typed: str
    resolved: str
    folder: str | None
    file_id: str | None
    tenant: str | None

    @classmethod
    def of(cls, file: SourceFile, tenant: str | None) -> "Origin":
        folder = os.path.abspath(file.folder) if file.folder else None
        return cls(os.path.abspath(file.name), os.path.realpath(file.name), folder, None, tenant)

    def is_file_of(self, other: "Origin") -> bool:
        return self.typed == other.typed or self.resolved == other.resolved

    def paths_under(self, folder: Path) -> list[str]:
        places = (self.typed, os.path.abspath(folder)), (self.resolved, folder.resolve())
        return [path for path, top in places if Path(path).is_relative_to(top)]


class Origins:
    """`by_id` has the origins of one tenant's stored documents, as they were before this run."""

    def __init__(self, reader: Reader, tenant: str) -> None:
        self.by_id: dict[str, Origin] = {}
        #: By their NFC form, the ids of files whose documents came from Python or an export.
        self.unrecorded: dict[str, str] = {}
        self._by_path: dict[str, Origin] = {}
        #: The name that each folder stands for, and the files under each first part of an id.
        self._names: dict[Path, str] = {}
        self._files: defaultdict[str, dict[str, Origin]] = defaultdict(dict)
        self._roots: dict[str, Path] = {}
        parse = cache(lambda origin: Origin(*json.loads(origin)[:5]))
        for page in reader.pages_after(reader.tenant(tenant).key, 0):
            for ref in page:
                name = ref.id.decode()
                if ref.origin:
                    self.by_id[name] = parse(ref.origin)
                if "/" in name and not (ref.origin and self.by_id[name].file_id):
                    self.unrecorded[normalized(PART.sub("", name))] = PART.sub("", name)
        # A file that was replaced by a shorter one still has its last parts, but not the id.
        ordered = (self.by_id[name] for name in sorted(self.by_id, key=lambda n: (len(n), n))[::-1])
        for origin in {origin.file_id: origin for origin in ordered}.values():
            self._note(origin)

    def claim(self, file: SourceFile, origin: Origin, *, prefixed: bool, replace: bool) -> Origin:
        """`origin` with the file's id. That is its stored one, however the file is named now."""
        path = Path(origin.typed)
        if known := self._by_path.get(origin.resolved) or self._by_path.get(origin.typed):
            origin = origin._replace(file_id=known.file_id, folder=known.folder or origin.folder)
            return self._note(origin)
        name, root = file.root, Path(origin.folder or path.parent)
        if not prefixed:  # A file joins a folder above it that was ingested before.
            root = next((top for top in reversed(path.parents) if top in self._names), root)
            name = self._names.get(root, name)
        file_id = id_under(name, root, path)
        if not prefixed and root not in self._names:  # An export does not say which that was.
            tails = (
                "/".join(path.parts[-n:]) for n in range(file_id.count("/") + 1, len(path.parts))
            )
            file_id = next((t for t in map(normalized, tails) if t in self.unrecorded), file_id)
        files = self._files[name.partition("/")[0]]
        other = files.get(file_id)
        if other and normalized(other.typed) == normalized(origin.typed):
            other = None  # Only the form of its name has changed.
        if self._roots.get(name) != root:
            held = [own for held_id, own in files.items() if held_id.startswith(f"{name}/")]
            if not any(own.paths_under(root) for own in held):
                other = next(iter(held), None)
        if other and (not replace or self._roots.get(name, root) != root):
            raise DocumentError(
                f"{file.folder or file.name}: the name {brief(name)} belongs to another folder, "
                f"that of {other.typed}. Give this one a name of its own with --prefix. If that "
                "folder has moved here, or this one is to take over its ids, use --replace."
            )
        self._roots[name] = root
        return self._note(origin._replace(file_id=self.unrecorded.get(file_id, file_id)))

    def _note(self, origin: Origin) -> Origin:
        if origin.file_id:
            self._by_path[origin.typed] = self._by_path[origin.resolved] = origin
            self._files[origin.file_id.partition("/")[0]][origin.file_id] = origin
            if origin.folder and Path(origin.typed).is_relative_to(origin.folder):
                inside = id_under("", Path(origin.folder), Path(origin.typed))
                if origin.file_id.endswith(inside):
                    self._names.setdefault(Path(origin.folder), origin.file_id[: -len(inside)])
        return origin
