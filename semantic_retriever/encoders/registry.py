"""From a `model_id` to a model that is known to be the right one."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from semantic_retriever import plugins
from semantic_retriever.encoders.model import Encoder, Model, ModelFingerprint, examine
from semantic_retriever.encoders.reranker import CrossEncoderReranker, Reranker
from semantic_retriever.encoders.transformer import TransformerEncoder, is_transformer
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.forks import ForkAware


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
            # A folder may be given another model while the process runs.
            files = Path(name).resolve().iterdir() if os.path.isdir(name) else ()
            key = (name, load, frozenset((file, file.stat().st_mtime_ns) for file in files))
            if key not in self._models:
                with self._lock:
                    if key not in self._models:
                        self._models[key] = load(name)
            return self._models[key]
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
                self._verified[fingerprint.token] = Models({model_id: encoder}).get(
                    model_id, fingerprint
                )
            self.supplied[model_id] = encoder
            self._examined.pop(model_id, None)

    def examined(self, model_id: str) -> Model:
        if model_id not in self._examined:
            supplied = model_id in self.supplied
            encoder = self.supplied[model_id] if supplied else _LOADED.get(model_id, _load_encoder)
            if is_transformer(encoder):
                encoder = TransformerEncoder(encoder)
            if not isinstance(encoder, Encoder):
                raise MappingError(
                    f"Model {brief(model_id)} needs embed_documents and embed_query."
                )
            self._examined[model_id] = examine(model_id, encoder, supplied=supplied)
        return self._examined[model_id]

    def get(self, model_id: str, fingerprint: ModelFingerprint) -> Model:
        """The model that the fingerprint describes, and no other."""
        if fingerprint.token not in self._verified:
            findable = "/" in model_id or ":" in model_id or os.path.isdir(model_id)
            if fingerprint.supplied and model_id not in self.supplied and not findable:
                raise MappingError(
                    f"This index was built with an encoder object named {brief(model_id)}. "
                    "Pass it again in models=, or as embedding= to a store."
                )
            model = self.examined(model_id)
            if not fingerprint.same_model(model.fingerprint):
                raise MappingError(
                    f"Model {brief(model_id)} does not give the vectors that this index was built "
                    "with. Pass the original, or give the new one a new model_id in "
                    "update_mapping(), which embeds everything again."
                )
            self._verified[fingerprint.token] = model
        return self._verified[fingerprint.token]

    def reranker(self, name: str) -> Reranker:
        found = self.supplied.get(name) or _LOADED.get(name, CrossEncoderReranker)
        if not isinstance(found, Reranker):
            raise MappingError(f"Model {brief(name)} cannot rerank: it has no predict(pairs).")
        return found


def _load_encoder(model_id: str) -> object:
    scheme, colon, name = model_id.partition(":")
    if colon and (plugin := plugins.installed("encoders").get(scheme)):
        return plugin.load()(name)
    return TransformerEncoder(model_id)
