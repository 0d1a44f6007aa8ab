"""From a `model_id` to a model that is known to be the right one."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from semantic_retriever import plugins
from semantic_retriever.encoders import hub
from semantic_retriever.encoders.model import Encoder, Model, ModelFingerprint, examine
from semantic_retriever.encoders.pipeline import is_transformer
from semantic_retriever.encoders.profiles import profile_of
from semantic_retriever.encoders.reranker import CrossEncoderReranker, Reranker
from semantic_retriever.encoders.transformer import TransformerEncoder
from semantic_retriever.errors import MappingError, ModelError, brief
from semantic_retriever.forks import ForkAware

_log = logging.getLogger(__name__)


class _Loaded(ForkAware):
    """Each model that was loaded by name, once for the whole process."""

    def __init__(self) -> None:
        super().__init__()
        self._models: dict[object, Any] = {}
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def get(self, name: str, load: Callable[[str], Any]) -> Any:
        try:
            if (model := self._models.get((_identity(name), load))) is None:
                with self._lock:
                    if (model := self._models.get((_identity(name), load))) is None:
                        model = load(name)
                        self._models[_identity(name), load] = model  # A download changes it.
            return model
        except MappingError:
            raise
        except Exception as error:
            raise MappingError(
                f"Model {brief(name)} could not be loaded. Give a hub name or a folder, "
                f"or pass its object in models=. The cause: {error}"
            ) from error


_LOADED = _Loaded()


class Models:
    """The models of one index handle."""

    def __init__(self, supplied: Mapping[str, object] | None) -> None:
        self.supplied: dict[str, object] = {}
        self._examined: dict[str, Model] = {}
        self._verified: dict[str, Model] = {}
        self.supply(supplied, {})

    def supply(
        self, models: Mapping[str, object] | None, in_use: Mapping[str, ModelFingerprint]
    ) -> None:
        """Take more encoder objects. One for a model that is in use must be that model."""
        if not isinstance(models, Mapping | None):
            raise MappingError("'models' must be a dict from model_id to encoder.")
        for model_id, encoder in (models or {}).items():
            if fingerprint := in_use.get(model_id):
                Models({model_id: encoder}).get(model_id, fingerprint)
            self.supplied[model_id] = encoder
            self._examined.pop(model_id, None)
            verified = list(self._verified.items())
            self._verified = {key: model for key, model in verified if model.model_id != model_id}

    def verify_supplied(self, in_use: Mapping[str, ModelFingerprint]) -> None:
        """Refuse a swapped encoder at once. One that is down is verified when it is first used."""
        for model_id, fingerprint in in_use.items():
            if model_id in self.supplied and fingerprint.probes:
                try:
                    self.get(model_id, fingerprint)
                except ModelError as error:
                    _log.warning("%s", error)

    def examined(self, model_id: str) -> Model:
        """The model as it answers now, with a new fingerprint for an index to store."""
        if model_id not in self._examined:
            supplied = model_id in self.supplied
            given = self.supplied[model_id] if supplied else _LOADED.get(model_id, _load_encoder)
            encoder = _as_encoder(model_id, given)
            model = examine(model_id, encoder, profile_of(given), supplied=supplied)
            self._examined[model_id] = self._verified[model.fingerprint.token] = model
        return self._examined[model_id]

    def get(self, model_id: str, fingerprint: ModelFingerprint) -> Model:
        """The model that the fingerprint describes, and no other."""
        if model := self._verified.get(fingerprint.token):
            return model
        if model_id in self.supplied:
            model = recognised(model_id, self.supplied[model_id], fingerprint)
        elif fingerprint.supplied and not ({"/", ":"} & {*model_id} or os.path.isdir(model_id)):
            raise MappingError(
                f"This index was built with an encoder object named {brief(model_id)}. "
                "Pass it again in models=, or as embedding= to a store."
            )
        else:
            model = _found_by_name(model_id, fingerprint)
        if model is None:
            raise MappingError(
                f"Model {brief(model_id)} does not give the vectors that this index was built "
                "with. Pass the original, or give the new one a new model_id in "
                "update_mapping(), which embeds everything again."
            )
        return self._verified.setdefault(fingerprint.token, model)

    def reranker(self, name: str) -> Reranker:
        found = self.supplied.get(name) or _LOADED.get(name, CrossEncoderReranker)
        if not isinstance(found, Reranker):
            raise MappingError(f"Model {brief(name)} cannot rerank: it has no predict(pairs).")
        return found


def recognised(model_id: str, given: object, stored: ModelFingerprint) -> Model | None:
    """The encoder as the model that `stored` describes, or None if it is another.

    It is not called if this process has already seen it give those vectors.
    """
    encoder = _as_encoder(model_id, given)
    candidates = [(encoder, profile_of(given))]
    if isinstance(encoder, TransformerEncoder) and (earlier := encoder.with_format_1_prefixes):
        candidates.append((earlier, profile_of(earlier)))
    for encoder, profile in candidates:
        if profile.fingerprint:
            model = Model(model_id, encoder, profile.fingerprint, profile)
            if model.matches(stored):
                return model
    examined = (examine(model_id, *candidate, supplied=True) for candidate in candidates)
    return next((model for model in examined if model.matches(stored)), None)


def _found_by_name(model_id: str, stored: ModelFingerprint) -> Model | None:
    """Raises the first failure to load, unless another version of the model matches."""
    failures = []
    names: Iterable[str] = (
        [model_id] if _plugin(model_id) else hub.versions(model_id, stored.revision)
    )
    for name in names:
        try:
            if model := recognised(model_id, _LOADED.get(name, _load_encoder), stored):
                return model
        except MappingError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


def _as_encoder(model_id: str, given: object) -> Encoder:
    if is_transformer(given):
        return TransformerEncoder(given)
    if not isinstance(given, Encoder):
        raise MappingError(f"Model {brief(model_id)} needs embed_documents and embed_query.")
    return given


def _identity(name: str) -> object:
    """Equal for two names of one snapshot, and new once a folder is given another model."""
    if os.path.isdir(name):
        files = Path(name).resolve().iterdir()
        return name, frozenset((file, file.stat().st_mtime_ns) for file in files)
    return name if _plugin(name) else hub.local(name) or name


def _plugin(model_id: str) -> Any:
    scheme, colon, _ = model_id.partition(":")
    return plugins.installed("encoders").get(scheme) if colon else None


def _load_encoder(model_id: str) -> object:
    if plugin := _plugin(model_id):
        return plugin.load()(model_id.partition(":")[2])
    return TransformerEncoder(model_id)
