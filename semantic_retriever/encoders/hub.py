"""Finding a named model: in a folder, in the Hugging Face cache, and only then on the hub."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from semantic_retriever.errors import MappingError

T = TypeVar("T")

_log = logging.getLogger(__name__)

_ORGANIZATION = "sentence-transformers"
#: Plain transformers caches a model without this file, and it would then be pooled wrongly.
_PIPELINE = "modules.json"


@dataclass(frozen=True)
class Source:
    """A folder or a repository to load a model from. `folder` is None until it is downloaded."""

    name: str
    revision: str | None = None
    folder: Path | None = None

    @property
    def commit(self) -> str | None:
        return self.revision if self.folder else None

    @property
    def location(self) -> str:
        """Given a repository's name, the hub's client makes a request even for cached files."""
        return str(self.folder or self.name)


@contextmanager
def needing_packages() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MappingError(
            f"A model that is given by name needs a package that is missing ({error}). Install "
            "semantic-retriever in place of semantic-retriever-slim, or semantic-retriever-slim"
            "[models]. Or pass an encoder object in models=, or as embedding= to a store."
        ) from error


@needing_packages()
def local(name: str, organization: str = _ORGANIZATION, needs: str = _PIPELINE) -> Source | None:
    """Where the model lies on this machine, if it does."""
    if os.path.isdir(name):
        return Source(name, None, Path(name))
    name, _, revision = name.partition("@")
    for repository in _repositories(name, organization):
        cache = _cache(repository)
        ref = cache / "refs" / (revision or "main")
        commit = ref.read_text().strip() if os.path.isfile(ref) else revision
        folder = cache / "snapshots" / commit
        known = folder / needs, cache / ".no_exist" / commit / needs
        if commit and os.path.isdir(folder) and any(map(os.path.exists, known)):
            return Source(repository, commit, folder)
    return None


@needing_packages()
def load(
    name: str,
    read: Callable[[Source], T],
    *,
    organization: str = _ORGANIZATION,
    needs: str = _PIPELINE,
) -> T:
    """What `read` makes of the model. The hub is asked only if the cached files do not do."""
    repository, _, revision = name.partition("@")
    if source := local(name, organization, needs):
        try:
            return read(source)
        except Exception as error:
            if source.revision is None:
                raise
            _log.info("The cached copy of %s is incomplete: %s", name, error)
        return read(Source(source.name, source.revision))
    if "/" not in repository:
        from sentence_transformers.util import ORIGINAL_TRANSFORMER_MODELS

        if repository.lower() not in ORIGINAL_TRANSFORMER_MODELS:
            repository = f"{organization}/{repository}"
    return read(Source(repository, revision or None))


def downloaded(source: Source) -> Source:
    """The snapshot that loading `source` from the hub has just left in the cache."""
    name = f"{source.name}@{source.revision or ''}"
    return local(name) or local(name, needs="config.json") or source


def file(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


def versions(name: str, commit: str | None) -> Iterator[str]:
    """The names under which to look for the model that an index was built with, best first."""
    if os.path.isdir(name):
        yield name
        return
    repository, pinned, _ = name.partition("@")
    if commit:
        yield f"{repository}@{commit}"
    current = local(name)
    snapshots = [
        folder.name
        for candidate in ([] if pinned else _repositories(repository, _ORGANIZATION))
        for folder in _cache(candidate).glob("snapshots/*")
    ]
    if current and current.revision != commit:
        yield name
    for other in sorted({*snapshots} - {commit, current and current.revision}):
        yield f"{repository}@{other}"
    if not current and not commit:
        yield name
    elif current and not commit and not pinned:
        # The index may come from a machine that downloaded the model later than this one.
        from huggingface_hub import model_info

        try:
            newest = model_info(current.name, timeout=10).sha
        except Exception as error:
            _log.info("The hub did not say which revision of %s is newest: %s", name, error)
        else:
            yield f"{repository}@{newest}"


def _repositories(name: str, organization: str) -> list[str]:
    return [name] if "/" in name else [f"{organization}/{name}", name]


def _cache(repository: str) -> Path:
    """The layout is read directly, since importing the hub's client slows start-up."""
    from huggingface_hub import constants

    root = os.environ.get("SENTENCE_TRANSFORMERS_HOME") or constants.HF_HUB_CACHE
    return Path(root, "--".join(["models", *repository.split("/")]))
