"""The options of one field, as OpenSearch spells them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from semantic_retriever.errors import brief
from semantic_retriever.options import Flag, Integer, Number, Options
from semantic_retriever.text.chunking import Stages
from semantic_retriever.text.pruning import Pruning

EXTERNAL = "external"
TEXT_TYPES = ("text", "match_only_text")
INTEGER_RANGES = {
    **{
        name: range(-(2 ** (bits - 1)), 2 ** (bits - 1))
        for name, bits in {"byte": 8, "short": 16, "integer": 32, "long": 64}.items()
    },
    "unsigned_long": range(2**64),
}
FLOAT_TYPES = ("float", "double", "half_float", "scaled_float")
DATE_TYPES = ("date", "date_nanos")

Name = Annotated[str, Field(min_length=1, max_length=1024)]
RawType = Literal["text", "match_only_text", "keyword", "wildcard", "token_count", "binary"]
PlainType = Literal[
    RawType,
    "byte",
    "short",
    "integer",
    "long",
    "float",
    "double",
    "half_float",
    "scaled_float",
    "unsigned_long",
    "boolean",
    "date",
    "date_nanos",
]

_DATE_FORMAT = re.compile(
    r"epoch_millis|(strict_)?date(_\w+)?|yyyy-MM-dd(('T'| )HH:mm(:ss(\.S+)?)?(X+|Z+|'Z')?)?"
)
_TYPES_OF_OPTION = {
    "analyzer": (*TEXT_TYPES, "token_count"),
    "search_analyzer": TEXT_TYPES,
    "ignore_above": ("keyword", "wildcard"),
    "format": DATE_TYPES,
}


class _Leaf(Options):
    """The options that belong to a value's type."""

    analyzer: Name | None = None
    search_analyzer: Name | None = None
    ignore_above: Annotated[Integer, Field(ge=0)] | None = None
    format: str | None = None
    index: Flag = True
    meta: dict[str, str] = {}
    fields: dict[str, Any] = {}

    # These tune Lucene's storage, or ask for what always holds here.
    store: Flag = False
    doc_values: Flag = True
    fielddata: Flag = False
    eager_global_ordinals: Flag = False
    term_vector: str | None = None
    scaling_factor: Number | None = None
    index_options: Literal["freqs", "positions", "offsets"] | None = None
    similarity: Literal["BM25"] = "BM25"
    coerce: Literal[False] = False

    @property
    def value_type(self) -> str:
        raise NotImplementedError

    @model_validator(mode="after")
    def _options_suit_type(self) -> Self:
        for option, types in _TYPES_OF_OPTION.items():
            if getattr(self, option) is not None and self.value_type not in types:
                raise ValueError(f"{option!r} does not apply to the type {self.value_type}")
        if self.value_type == "token_count" and self.analyzer is None:
            raise ValueError("the type token_count needs an 'analyzer'")
        if self.format and not all(map(_DATE_FORMAT.fullmatch, self.format.split("||"))):
            raise ValueError(
                f"the format {brief(self.format)} is not supported; "
                "dates are ISO 8601 strings or epoch milliseconds"
            )
        return self


class PlainField(_Leaf):
    type: PlainType

    @property
    def value_type(self) -> str:
        return self.type


class _VectorEncoding(Options):
    name: Literal["flat"]
    parameters: Annotated[dict[str, Any], Field(max_length=0)] = {}


class Hnsw(Options):
    # The upper bounds guard Chroma, which allocates whatever it is told to.
    m: Annotated[Integer, Field(ge=2, le=512)] = 16
    ef_construction: Annotated[Integer, Field(ge=1, le=10_000)] = 100
    ef_search: Annotated[Integer, Field(ge=1, le=10_000)] | None = None
    encoder: _VectorEncoding | None = None


class _FromModel(Options):
    @model_validator(mode="before")
    @classmethod
    def _leave_to_model(cls, given: Any) -> Any:
        for option in ("dimension", "space_type", "data_type"):
            if isinstance(given, dict) and option in given:
                raise ValueError(f"{option!r} comes from the model, so remove it")
        return given


class _Method(_FromModel):
    name: Literal["hnsw"] = "hnsw"
    engine: Literal["faiss", "lucene", "nmslib"] = "faiss"
    parameters: Hnsw = Hnsw()


class DenseConfig(_FromModel):
    mode: Literal["in_memory"] = "in_memory"
    compression_level: Literal["1x"] = "1x"
    method: _Method = _Method()


class SemanticField(_Leaf):
    type: Literal["semantic"]
    model_id: Name
    search_model_id: Name | None = None
    semantic_field_search_analyzer: Name | None = None
    raw_field_type: RawType = "text"
    semantic_info_field_name: Name | None = None
    #: None splits to the model's window only. No stages, from `false`, truncates.
    chunking: Stages | None = None
    dense_embedding_config: DenseConfig | None = None
    sparse_encoding_config: Pruning | None = None
    skip_existing_embedding: Flag = False

    @property
    def value_type(self) -> str:
        return self.raw_field_type

    @property
    def model_ids(self) -> list[str]:
        return [self.model_id, *filter(None, [self.search_model_id])]

    @property
    def external(self) -> bool:
        return self.model_id == EXTERNAL

    @field_validator("semantic_info_field_name")
    @classmethod
    def _names_a_sibling(cls, name: str | None) -> str | None:
        if name and "." in name:
            raise ValueError("it names a sibling of the field, so it cannot hold a dot")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.search_model_id and self.semantic_field_search_analyzer:
            raise ValueError("give search_model_id or semantic_field_search_analyzer, not both")
        if self.external and (self.chunking or self.search_model_id):
            raise ValueError(
                "with model_id 'external' you supply one vector per document and per query, "
                "so remove 'chunking' and 'search_model_id'"
            )
        return self


AnyField = PlainField | SemanticField
UPDATABLE = (
    "model_id",
    "search_model_id",
    "semantic_field_search_analyzer",
    "skip_existing_embedding",
    "search_analyzer",
    "ignore_above",
    "meta",
)
