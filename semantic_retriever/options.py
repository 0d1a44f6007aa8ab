"""The base of every option block that is parsed from JSON."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from semantic_retriever.errors import MappingError, brief

T = TypeVar("T")


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _no_float(value: Any) -> Any:
    if isinstance(value, bool | float):
        raise ValueError("expected an integer")
    return value


def _flag(value: Any) -> Any:
    if not isinstance(value, bool) and value not in ("true", "false"):
        raise ValueError("expected true or false")
    return value


# As in OpenSearch, "6" and "true" are accepted, but 6.0 is no integer and 1 is no flag.
Integer = Annotated[int, BeforeValidator(_no_float)]
Number = Annotated[float, BeforeValidator(_no_bool)]
Flag = Annotated[bool, BeforeValidator(_flag)]


def parse_options(kind: type[T], value: object, subject: str) -> T:
    """Validate `value` as `kind`, or raise a MappingError that names the option."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        option = ".".join(str(part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["type"] == "extra_forbidden":
            cause = "this option is unknown or not supported, so remove it"
        elif first["type"] == "model_type":
            cause = f"expected an object, not {brief(first['input'])}"
        elif first["type"] not in ("missing", "value_error"):
            cause += f", not {brief(first['input'])}"
        place = f"{subject}, option {brief(option)}" if option else subject
        raise MappingError(f"{place}: {cause}.") from None
