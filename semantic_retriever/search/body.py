"""An OpenSearch search body, checked, with its texts encoded for one catalog."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from semantic_retriever import limits
from semantic_retriever.documents import json_scalar
from semantic_retriever.errors import FilterError, QueryError, brief
from semantic_retriever.filters.budget import Budget
from semantic_retriever.filters.opensearch import (
    Clause,
    Translator,
    keyword_parent,
    near_words,
    read_clause,
)
from semantic_retriever.filters.tree import EVERYTHING, Node, all_of, any_of, at_least, negation
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.search.queries import LegQuery, ModelFinder, leg_queries
from semantic_retriever.search.request import (
    Fusion,
    Mode,
    Request,
    checked_key,
    checked_number,
    parse_request,
    whole_number,
)

_KEYS = ("query", "size", "from", "collapse", "sort", "min_score", "_source", "track_total_hits")
_DEFAULT_SIZE = _DEFAULT_K = 10
_SUB_QUERIES, _MOST_LISTED = 5, 100
_LARGEST_WEIGHT = 1e6


class Scored(NamedTuple):
    """A clause that scores the documents it matches, all of which pass `filter`.

    A score is `boost` times the sum of `constant`, the leg's score and those of the inner clauses.
    A semantic leg matches only what it finds, and of that no more than the best `k`.
    Of the `should` clauses, all but the best count `tie_breaker` times.
    """

    filter: Node
    boost: float = 1.0
    constant: float = 0.0
    leg: LegQuery | None = None
    k: int | None = None
    must: tuple["Scored", ...] = ()
    should: tuple["Scored", ...] = ()
    shoulds_needed: int = 0
    tie_breaker: float = 1.0
    min_score: float = -math.inf

    def legs(self) -> Iterator[LegQuery]:
        if self.leg:
            yield self.leg
        for inner in (*self.must, *self.should):
            yield from inner.legs()


class Body(NamedTuple):
    """Only a hybrid query has several `clauses`. `request` has the page, groups and fusion.

    `sort` has keys, each with whether it descends. `includes` and `excludes` are patterns of paths.
    """

    request: Request
    filter: Node
    clauses: list[Scored]
    min_score: float = -math.inf
    sort: tuple[tuple[str, bool], ...] = ()
    includes: tuple[str, ...] = ("*",)
    excludes: tuple[str, ...] = ()


def parse_body(body: object, catalog: Catalog, models: ModelFinder) -> Body:
    if not isinstance(body, Mapping):
        raise QueryError(f"A search body is a dict such as {{'query': ...}}, not {brief(body)}.")
    for key in body:
        if key not in _KEYS:
            raise QueryError(
                f"{brief(key)} is not supported in a search body. Use {', '.join(_KEYS)}."
            )
    if not catalog.fields:
        raise QueryError("The mapping has no field that can be searched. Use scan().")
    request = parse_request("*", 1, plan="exact")._replace(
        query=None,  # Each clause has its own text.
        k=whole_number("size", body.get("size", _DEFAULT_SIZE), 0, limits.K),
        offset=whole_number("from", body.get("from", 0), 0, limits.K),
        group_by=_collapse_key(body["collapse"], catalog) if "collapse" in body else None,
    )
    parsed = _Parser(catalog, models).body(request, body.get("query", {"match_all": {}}))
    includes, excludes = _source(body.get("_source", True))
    sort = tuple(_sort_key(given, catalog) for given in _listed(body.get("sort", [])))
    return parsed._replace(
        min_score=_min_score(body), sort=sort, includes=includes, excludes=excludes
    )


def _min_score(options: Mapping[str, Any]) -> float:
    given = options.get("min_score")
    return -math.inf if given is None else checked_number("min_score", given, _LARGEST_WEIGHT)


def _source(given: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if given in (True, False, "true", "false"):
        return ("*",) * (given in (True, "true")), ()
    named = given if isinstance(given, Mapping) else {"includes": given}
    if unknown := named.keys() - {"includes", "include", "excludes", "exclude"}:
        raise QueryError(f"'_source' takes 'includes' and 'excludes', not {brief(unknown.pop())}.")
    includes, excludes = (
        tuple(
            checked_key("_source", it) for it in _listed(named.get(f"{name}s", named.get(name, [])))
        )
        for name in ("include", "exclude")
    )
    return includes or ("*",), excludes


def _sort_key(given: Any, catalog: Catalog) -> tuple[str, bool]:
    named = isinstance(given, Mapping) and len(given) == 1
    key, order = next(iter(given.items())) if named else (given, {})
    key, options = (
        checked_key("sort", key),
        order if isinstance(order, Mapping) else {"order": order},
    )
    order = options.get("order", "desc" if key == "_score" else "asc")
    if order not in ("asc", "desc") or options.keys() - {"order", "unmapped_type"}:
        raise QueryError(
            f"'sort' takes {{name: {{'order': 'asc' or 'desc'}}}}, not {brief(given)}."
        )
    return keyword_parent(key, catalog.mapping.fields) or key, order == "desc"


def _listed(given: Any) -> list[Any]:
    if len(listed := list(given) if isinstance(given, list | tuple) else [given]) > _MOST_LISTED:
        raise QueryError(f"'sort' and '_source' take at most {_MOST_LISTED} names.")
    return listed


def _collapse_key(given: object, catalog: Catalog) -> str:
    if not isinstance(given, Mapping) or given.keys() != {"field"}:
        raise QueryError(f"'collapse' supports only {{'field': name}}, not {brief(given)}.")
    key = checked_key("collapse", given["field"])
    return keyword_parent(key, catalog.mapping.fields) or key


class _Parser:
    def __init__(self, catalog: Catalog, models: ModelFinder) -> None:
        self._catalog, self._models, self._budget = catalog, models, Budget()
        self._filters = Translator(catalog.mapping.fields, self._budget)

    def body(self, request: Request, query: Any) -> Body:
        if (clause := self._read(query, 0)).name != "hybrid":
            return Body(request, EVERYTHING, [self._scored(clause, 0)])
        if not 0 < len(clause.listed("queries")) <= _SUB_QUERIES:
            raise QueryError(f"'hybrid' takes 1 to {_SUB_QUERIES} 'queries'.")
        if _boost(clause) != 1:
            raise QueryError("'boost' is not supported in 'hybrid'.")
        depth = clause.options.get("pagination_depth", request.fusion.depth)
        fusion = Fusion("min_max", depth=whole_number("pagination_depth", depth, 1, limits.K))
        filter = all_of(self._filters.clauses(clause, "filter", 0))
        return Body(request._replace(fusion=fusion), filter, [*self._inner(clause, "queries", 0)])

    def _read(self, given: Any, depth: int) -> Clause:
        try:
            self._budget.descend(depth)
            return read_clause(given)
        except FilterError as error:
            raise QueryError(str(error)) from None

    def _inner(self, clause: Clause, option: str, depth: int) -> tuple[Scored, ...]:
        inner = (self._read(given, depth + 1) for given in clause.listed(option))
        return tuple(self._scored(clause, depth + 1) for clause in inner)

    def _scored(self, clause: Clause, depth: int) -> Scored:
        match clause.name:
            case "hybrid":
                raise QueryError("'hybrid' cannot stand inside another query.")
            case "bool":
                scored = self._bool(clause, depth)
            case "neural":
                scored = self._neural(clause, depth)
            case "match" | "match_phrase":
                scored = self._match(clause, self._filters.node(clause, depth))
            case "multi_match":
                should = tuple(self._scored(it, depth) for it in self._filters.matches(clause))
                usual = float(clause.options.get("type") == "most_fields")
                tie_breaker = checked_number(
                    "tie_breaker", clause.options.get("tie_breaker", usual), 1
                )
                filter = any_of([inner.filter for inner in should])
                scored = Scored(filter, should=should, tie_breaker=tie_breaker)
            case _:
                scored = Scored(self._filters.node(clause, depth), constant=1.0)
        return scored._replace(boost=_boost(clause))

    def _bool(self, clause: Clause, depth: int) -> Scored:
        """All that has to hold goes into the filter, so that it applies before any top k."""
        must, should = self._inner(clause, "must", depth), self._inner(clause, "should", depth)
        wanted = self._filters.clauses(clause, "filter", depth)
        unwanted = self._filters.clauses(clause, "must_not", depth)
        needed = clause.shoulds_needed
        enough = at_least(needed, [inner.filter for inner in should])
        filter = all_of([*wanted, negation(any_of(unwanted)), *(c.filter for c in must), enough])
        empty = not (must or should or wanted or unwanted)
        return Scored(
            filter, constant=float(empty), must=must, should=should, shoulds_needed=needed
        )

    def _match(self, clause: Clause, filter: Node) -> Scored:
        field = self._filters.field(clause.path)
        if not field.analysed or not (words := field.words(field.text(clause.options["query"]))):
            return Scored(filter, constant=1.0)
        # Each word counts 1 where BM25 has no statistics: in an undeclared field, or misspelt.
        near = near_words(clause, field) if "fuzziness" in clause.options else []
        if clause.path not in self._catalog.fields:
            return Scored(
                filter, should=tuple(Scored(word, constant=1.0) for word in near or words)
            )
        leg = self._leg(clause.path, field.text(clause.options["query"]), "keyword")
        return Scored(filter, leg=leg, should=tuple(Scored(word, constant=1.0) for word in near))

    def _neural(self, clause: Clause, depth: int) -> Scored:
        self._budget.spend("clauses", 1)
        field, options = self._catalog.fields.get(clause.path), clause.options
        if not field or not field.semantic:
            known = ", ".join(self._catalog.mapping.semantic)
            raise QueryError(
                f"'neural' needs a semantic field ({known}), not {brief(clause.path)}."
            )
        own_model = field.semantic.search_model_id or field.semantic.model_id
        if options.get("model_id", own_model) != own_model:
            raise QueryError(f"'model_id' can only be the field's own, {own_model!r}. Remove it.")
        k = options.get("k", _DEFAULT_K if field.dense and "min_score" not in options else None)
        k = None if k is None else whole_number("k", k, 1, limits.K)
        filter = all_of(self._filters.clauses(clause, "filter", depth))
        if "query_tokens" in options:
            leg = LegQuery("semantic", field, 1.0, self._tokens(field, options["query_tokens"]))
        elif "query_text" in options:
            leg = self._leg(field.path, options["query_text"], "semantic")
        else:
            raise QueryError("'neural' needs 'query_text', or on a sparse field 'query_tokens'.")
        return Scored(filter, leg=leg, k=k, min_score=_min_score(options))

    def _tokens(self, field: IndexedField, given: object) -> dict[str, float]:
        if field.dense:
            raise QueryError(f"'query_tokens' needs a sparse field, and {field.path!r} is dense.")
        if not isinstance(given, Mapping) or not given or {*map(type, given)} != {str}:
            raise QueryError(f"'query_tokens' must be {{token: weight}}, not {brief(given)}.")
        self._budget.spend("values", len(given))
        return {
            str(json_scalar(token)): checked_number("query_tokens", weight, _LARGEST_WEIGHT)
            for token, weight in given.items()
        }

    def _leg(self, path: str, text: object, mode: Mode) -> LegQuery:
        request = parse_request(text, 1, mode=mode, fields={path: 1})
        (leg,) = leg_queries(request, self._catalog, self._models)
        return leg


def _boost(clause: Clause) -> float:
    return checked_number("boost", clause.options.get("boost", 1), _LARGEST_WEIGHT)
