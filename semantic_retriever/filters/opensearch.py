"""OpenSearch's query clauses, as filters."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from semantic_retriever import dates, limits
from semantic_retriever.documents import ID_KEY, MAPPINGS, Json
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.filters.budget import Budget
from semantic_retriever.filters.opensearch_fields import BOUNDS, ClauseField
from semantic_retriever.filters.tree import (
    EVERYTHING,
    NOTHING,
    Node,
    all_of,
    any_element,
    any_of,
    at_least,
    has,
    negation,
)
from semantic_retriever.schema.fields import TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.text.analyzers import analyzer

_FUZZY = ("fuzziness", "prefix_length", "max_expansions")
_OF_MATCH = ("operator", "minimum_should_match", "zero_terms_query", *_FUZZY)
#: The options of the clauses that start with a field's name. A short form gives the first.
_ON_A_FIELD = {
    "term": ("value", "case_insensitive"),
    "range": (*BOUNDS, "format", "time_zone"),
    "prefix": ("value", "case_insensitive", "rewrite"),
    "wildcard": ("value", "wildcard", "case_insensitive", "rewrite"),
    "match": ("query", *_OF_MATCH),
    "match_phrase": ("query", "slop", "zero_terms_query"),
    "neural": ("query_text", "query_tokens", "k", "min_score", "filter", "model_id"),
}
_OTHERS = {
    "bool": ("must", "filter", "should", "must_not", "minimum_should_match"),
    "constant_score": ("filter",),
    "multi_match": ("query", "fields", "type", "tie_breaker", *_OF_MATCH),
    "exists": ("field",),
    "ids": ("values",),
    "nested": ("path", "query", "score_mode", "ignore_unmapped"),
    "match_all": (),
    "match_none": (),
    "hybrid": ("queries", "filter", "pagination_depth"),
}
_EVERYWHERE = ("boost", "_name")
_RANKING = ("neural", "hybrid")
FILTERS = tuple(name for name in ("terms", *_ON_A_FIELD, *_OTHERS) if name not in _RANKING)
#: Those that are not supported are then refused as clauses, not as fields with a wrong operator.
_CLAUSE_NAME = re.compile(
    f"{'|'.join(FILTERS)}|"
    r"(geo|span|has)_\w+|match_\w+_prefix|(simple_)?query_string|(function|script)_score"
    r"|fuzzy|regexp|terms_set|dis_max|boosting|script|knn|neural(_sparse)?|hybrid"
)
_SHARE = r"(-?)(\d{1,9})(%?)"


class Clause(NamedTuple):
    """A clause in its long form. `path` is empty unless it starts with a field's name."""

    name: str
    path: str
    options: Json

    def required(self, option: str) -> Any:
        if option not in self.options:
            raise FilterError(f"The clause {self.name!r} needs {option!r}, which cannot be null.")
        return self.options[option]

    def choice(self, option: str, *choices: str) -> str:
        """The first choice is the default."""
        given = self.options.get(option, choices[0])
        if not isinstance(given, str | int) or (chosen := str(given).lower()) not in choices:
            wanted = " or ".join(choices)
            raise FilterError(f"{option!r} of {self.name!r} must be {wanted}, not {brief(given)}.")
        return chosen

    def listed(self, option: str) -> list[Any]:
        """Clauses come as a list, or as one by itself."""
        given = self.options.get(option, [])
        return list(given) if isinstance(given, list | tuple) else [given]

    @property
    def shoulds_needed(self) -> int:
        """How many `should` clauses of a `bool` have to hold."""
        count = len(self.listed("should"))
        alone = count > 0 and not (self.listed("must") or self.listed("filter"))
        return max(alone, _minimum(self.options.get("minimum_should_match", 0), count))


def is_opensearch(given: Any) -> bool:
    """Fields may be named `term` or `range`, but a condition on one is a value or has operators."""
    if isinstance(given, MAPPINGS):
        for name, body in given.items():
            if (
                _CLAUSE_NAME.fullmatch(str(name))
                and isinstance(body, MAPPINGS)
                and not any(str(key).startswith("$") for key in body)
            ):
                return True
    return False


def read_clause(given: Any) -> Clause:
    if not isinstance(given, Mapping) or len(given) != 1:
        raise FilterError(
            "An OpenSearch clause is a dict with one key, such as {'term': {'lang': 'en'}}, not "
            f"{brief(given)}. Combine several with 'bool'."
        )
    ((name, body),) = given.items()
    if name not in (*FILTERS, *_RANKING):
        raise _unsupported(name)
    if not isinstance(body, Mapping):
        raise FilterError(f"The clause {name!r} takes a dict, not {brief(body)}.")
    if name in _OTHERS:
        return Clause(name, "", _options(name, body, _OTHERS[name]))
    if name == "terms":  # Its options stand beside the field, which may itself be called "boost".
        options = {key: body[key] for key in _EVERYWHERE if key in body and len(body) > 1}
        path, values = _only_field(name, {key: body[key] for key in body if key not in options})
        if isinstance(values, Mapping):
            raise FilterError("A 'terms' lookup is not supported. Give the values as a list.")
        return Clause(name, path, options | {"values": values})
    path, options = _only_field(name, body)
    if not isinstance(options, Mapping):
        if name in ("range", "neural"):
            raise FilterError(f"{name!r} on {brief(path)} takes a dict, not {brief(options)}.")
        options = {_ON_A_FIELD[name][0]: options}
    return Clause(name, path, _options(name, options, _ON_A_FIELD[name]))


def keyword_parent(path: str, fields: Mapping[str, FieldMapping]) -> str | None:
    """OpenSearch gives each undeclared string a sub-field `keyword`, which has its whole value."""
    parent, _, name = path.rpartition(".")
    return parent if parent and name == "keyword" and path not in fields else None


class Translator:
    """Inside `$elemMatch`, field names are relative to `prefix`."""

    def __init__(
        self, fields: Mapping[str, FieldMapping], budget: Budget, prefix: str = ""
    ) -> None:
        self._fields, self._budget, self._prefix = fields, budget, prefix
        self._now = dates.now()

    def clause(self, given: Any, depth: int) -> Node:
        self._budget.descend(depth)
        return self.node(read_clause(given), depth)

    def clauses(self, clause: Clause, option: str, depth: int) -> list[Node]:
        return [self.clause(given, depth + 1) for given in clause.listed(option)]

    def node(self, clause: Clause, depth: int) -> Node:
        if clause.name in _RANKING:
            raise _unsupported(clause.name)
        if clause.name == "bool":
            must, filter, should, must_not = (
                self.clauses(clause, option, depth) for option in _OTHERS["bool"][:4]
            )
            enough = at_least(clause.shoulds_needed, should)
            return all_of([*must, *filter, enough, negation(any_of(must_not))])
        self._budget.spend("clauses", 1)
        match clause.name:
            case "constant_score":
                return self.clause(clause.required("filter"), depth + 1)
            case "multi_match":
                return any_of([self.node(match, depth) for match in self.matches(clause)])
            case "match_all" | "match_none":
                return EVERYTHING if clause.name == "match_all" else NOTHING
            case "nested":
                path = self._prefix + _path(clause.required("path"))
                inner = self.clause(clause.required("query"), depth + 1)
                return any_element(path, all_of([has(path, "filled"), inner]))
            case "ids":
                field, given = self.field(ID_KEY), clause.required("values")
                return field.terms([given] if type(given) is str else field.listed("ids", given))
        path = clause.path or _path(clause.required("field"))
        fields = [self.field(path)]
        if parent := keyword_parent(self._prefix + path, self._fields):
            fields.append(ClauseField(parent, None, self._budget, self._now, keyword=True))
        return any_of([_on_field(clause, field) for field in fields])

    def matches(self, clause: Clause) -> list[Clause]:
        """The clause on each field that a `multi_match` stands for. `*` covers declared text."""
        kind = clause.choice("type", "best_fields", "most_fields", "phrase")
        options = {name: clause.options[name] for name in _OF_MATCH if name in clause.options}
        options["query"], boosts = clause.required("query"), dict[str, float]()
        texts = [path for path, it in self._fields.items() if it.options.value_type in TEXT_TYPES]
        for given in clause.listed("fields") or ["*"]:
            name, _, boost = _path(given).partition("^")
            if not re.fullmatch(r"(\d{1,6}(\.\d+)?)?", boost):
                raise FilterError(f"The boost in {brief(given)} is not a number.")
            paths = fnmatch.filter(texts, name) if "*" in name else [_path(name)]
            boosts |= dict.fromkeys(paths, float(boost or 1))
        name = "match_phrase" if kind == "phrase" else "match"
        options = _options(name, options, _ON_A_FIELD[name])
        return [Clause(name, path, options | {"boost": boost}) for path, boost in boosts.items()]

    def field(self, name: str) -> ClauseField:
        path = self._prefix + name
        return ClauseField(path, self._fields.get(path), self._budget, self._now, keyword=False)


def _on_field(clause: Clause, field: ClauseField) -> Node:
    match clause.name:
        case "exists" if "*" in field.path:
            raise field.error("a pattern of field names is not supported in 'exists'")
        case "exists":
            return field.exists()
        case "terms":
            return field.terms(field.listed("terms", clause.options["values"]))
        case "range":
            return field.range(clause.options)
        case "match" | "match_phrase":
            return _on_text(clause, field)
    test = {"term": field.term, "prefix": field.prefix, "wildcard": field.wildcard}[clause.name]
    value = clause.required("wildcard" if "wildcard" in clause.options else "value")
    return test(value, ignore_case=clause.choice("case_insensitive", "false", "true") == "true")


def _on_text(clause: Clause, field: ClauseField) -> Node:
    query = clause.required("query")
    clause.choice("slop", "0")
    every_word = clause.choice("operator", "or", "and") == "and"
    no_words = EVERYTHING if clause.choice("zero_terms_query", "none", "all") == "all" else NOTHING
    fuzzy = "fuzziness" in clause.options
    if not field.analysed:
        return near_words(clause, field, [field.text(query)])[0] if fuzzy else field.terms([query])
    if not (words := field.words(field.text(query))):
        return no_words
    if clause.name == "match_phrase":
        return field.phrase(query, words)
    words = near_words(clause, field) if fuzzy else words
    needed = _minimum(clause.options.get("minimum_should_match", 0), len(words))
    needed = max(needed, fuzzy)
    if len(words) == 1:  # OpenSearch makes a plain term query of it, which has no minimum.
        needed = min(needed, 1)
    return field.match(query, words, len(words) if every_word else needed)


def near_words(clause: Clause, field: ClauseField, words: list[str] | None = None) -> list[Node]:
    """For each of some words, or of a `match`, the condition that the field has one like it.

    All words within reach match, so `max_expansions` changes nothing.
    """
    written = str(clause.options["fuzziness"]).lower()
    auto = re.fullmatch(r"auto(?::(\d\d?),(\d\d?))?", written)
    kept = clause.options.get("prefix_length", 0)
    if not (auto or written in ("0", "1", "2")) or type(kept) is not int or kept < 0:
        raise FilterError("'fuzziness' must be 0, 1, 2 or AUTO, and 'prefix_length' a length.")
    lengths = (int(auto[1] or 3), int(auto[2] or 6)) if auto else (0,) * int(written)
    analysed = words is None
    words = words or analyzer("standard").query_terms(field.text(clause.required("query")))
    return [
        field.near(word, sum(len(word) >= least for least in lengths), kept, analysed=analysed)
        for word in dict.fromkeys(words)
    ]


def _minimum(given: Any, count: int) -> int:
    """What `minimum_should_match` asks of `count` optional clauses. It may be more than all."""
    written = re.sub(r" ?< ?", "<", " ".join(given.split())) if type(given) is str else brief(given)
    if re.fullmatch(_SHARE, written):
        steps = [("-1", written)]
    elif re.fullmatch(rf"(\d{{1,9}}<{_SHARE}( |$))+", written):
        steps = re.findall(r"(\d+)<(\S+)", written)
    else:
        raise FilterError(
            f"'minimum_should_match' must be such as 2, -1, '75%' or '2<75%', not {brief(given)}."
        )
    needed = count
    for threshold, share in steps:
        if count <= int(threshold):
            break
        minus, number, percent = re.findall(_SHARE, share)[0]
        amount = count * int(number) // 100 if percent else int(number)
        needed = count - amount if minus and int(number) else amount
    return max(needed, 0)


def _options(name: str, given: Mapping[Any, Any], known: Collection[str]) -> Json:
    for option in given:
        if option not in known and option not in _EVERYWHERE:
            raise FilterError(
                f"{brief(option)} is not supported in {name!r}. "
                f"Use {', '.join([*known, *_EVERYWHERE])}."
            )
    return {option: value for option, value in given.items() if value is not None}


def _only_field(name: str, body: Mapping[Any, Any]) -> tuple[str, Any]:
    if len(body) != 1:
        raise FilterError(f"The clause {name!r} takes one field, not {brief(list(body))}.")
    ((path, value),) = body.items()
    return _path(path), value


def _path(given: Any) -> str:
    if not isinstance(given, str) or not 0 < len(given) <= limits.NAME_BYTES:
        raise FilterError(f"{brief(given)} is not a field name.")
    return given


def _unsupported(name: object) -> FilterError:
    return FilterError(
        f"The OpenSearch clause {brief(name)} is not supported here. A filter takes "
        f"{', '.join(FILTERS)}, and query() also ranks by neural and hybrid."
    )
