"""Index settings, nested or dotted, with or without the `index.` prefix."""

from typing import Annotated, Any

from pydantic import Field

from semantic_retriever.documents import Json
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.options import Flag, Integer, Options, parse_options

DYNAMIC = "neural_search.semantic_ingest_batch_size"


class Settings(Options):
    batch_size: Annotated[Integer, Field(ge=1, le=100, alias=DYNAMIC)] = 10
    ef_search: Annotated[Integer, Field(ge=1, le=10_000, alias="knn.algo_param.ef_search")] = 100

    # These describe an OpenSearch cluster. They are accepted so that its bodies can be pasted.
    knn: Flag = True
    number_of_shards: Integer | None = None
    number_of_replicas: Integer | None = None
    auto_expand_replicas: str | bool | None = None
    refresh_interval: str | int | None = None
    codec: str | None = None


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
    given = {key: value for key, value in flat.items() if value is not None or key != DYNAMIC}
    return parse_options(Settings, given, "Settings")
