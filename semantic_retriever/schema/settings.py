"""Index settings, nested or dotted, with or without the `index.` prefix."""

import re
from typing import Annotated, Any

from pydantic import Field

from semantic_retriever.documents import Json
from semantic_retriever.encoders.calls import CallLimits
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.options import Integer, Options, parse_options

DYNAMIC = "neural_search.semantic_ingest_batch_size"
#: These, and the settings under them, tune an OpenSearch cluster. They are accepted so that its
#: create-index bodies can be pasted.
_CLUSTER_SETTINGS = re.compile(
    r"knn|knn\.(derived_source|advanced)\..*|number_of_(shards|replicas|routing_shards)"
    r"|auto_expand_replicas|refresh_interval|codec|max_result_window|analyze\.max_token_count"
    r"|mapping\.\w+\.limit|(replication|translog|merge|routing|store)\..*"
)


class Settings(Options):
    #: How many documents share a model call. Without it, each call is filled to its limits.
    batch_size: Annotated[Integer | None, Field(ge=1, le=100, alias=DYNAMIC)] = None
    # OpenAI takes 2,048 inputs and 300,000 tokens, and text has at least about two bytes a token.
    max_inputs: Annotated[Integer, Field(ge=1, alias="embedding.max_inputs")] = 2048
    max_bytes: Annotated[Integer, Field(ge=1, alias="embedding.max_bytes")] = 600_000
    ef_search: Annotated[Integer, Field(ge=1, le=10_000, alias="knn.algo_param.ef_search")] = 100
    #: A string under one of these top-level keys is searched by keyword, with the first field.
    title_fields: tuple[Annotated[str, Field(pattern=r"^[^.]+$", max_length=256)], ...] = ()
    #: A document whose date at this path has passed is gone for every scope.
    expiry_field: Annotated[str, Field(min_length=1, max_length=256)] | None = None

    @property
    def call_limits(self) -> CallLimits:
        return CallLimits(self.max_inputs, self.max_bytes)


def flat_settings(settings: Any, prefix: str = "") -> Json:
    if not isinstance(settings, dict):
        raise MappingError(f"Settings must be an object, not {brief(settings)}.")
    flat: Json = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flat_settings(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}".removeprefix("index.")] = value
    return flat


def parse_settings(flat: Json) -> Settings:
    given = {
        key: value
        for key, value in flat.items()
        if value not in (None, "_none") and not _CLUSTER_SETTINGS.fullmatch(key)
    }
    return parse_options(Settings, given, "Settings")
