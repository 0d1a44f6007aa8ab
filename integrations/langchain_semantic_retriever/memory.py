"""LangGraph's long-term memory, on a scope.

A memory is one document. Its value lies in the attachment, where no key of it can be taken for a
tenant or a role. LangGraph's filters differ from the index's on lists and missing keys, so they are
evaluated here, on the values.
"""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any
from urllib.parse import quote, unquote

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from langchain_semantic_retriever.context import RunSource, ScopeFunction
from semantic_retriever import DocumentError, FilterError, Hit, QueryError, Record, Scope
from semantic_retriever.adapters import ID_KEY, Json, brief, json_copy, limits, run, run_once
from semantic_retriever.adapters.options import SEARCH_OPTIONS, all_of, refuse_unknown
from semantic_retriever.content import join

_EXPIRES = "expires_at"
_OPTIONS = SEARCH_OPTIONS - {"k", "offset", "filter", "vector", "unit"}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class MemoryStore(BaseStore):
    """A LangGraph store with hybrid search, whose namespaces all lie in the scope's own tenant.

    Args:
        scope: A scope, or a function from the run's context to the scope of that request.
        fields: The paths in a value whose text is searched. By default all of it is.
        ttl: LangGraph's `default_ttl`, in minutes, and `refresh_on_read`.
        content_field: The semantic field that holds the text. By default the first.
        search_options: Passed to `Scope.search`, such as `min_relevance`.
    """

    supports_ttl = True

    def __init__(
        self,
        scope: Scope | ScopeFunction,
        *,
        fields: Sequence[str] | None = None,
        ttl: TTLConfig | None = None,
        content_field: str | None = None,
        **search_options: Any,
    ) -> None:
        refuse_unknown(search_options, {*_OPTIONS, "ttl", "content_field"})
        refuse_unknown(ttl or (), ("default_ttl", "refresh_on_read"))
        self._source, self.ttl_config = RunSource(scope, field=content_field), ttl
        self._fields, self._options = fields, search_options

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._batch(self._source.now(), list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        scope, ops = await self._source.awaited(), list(ops)
        writes = any(isinstance(op, PutOp) for op in ops)
        return await (run_once if writes else run)(self._batch, scope, ops)

    def sweep_ttl(self) -> int:
        """Delete the tenant's expired memories, which no read gives. Returns how many."""
        expired = {"memory.ttl": {"$exists": True}, _EXPIRES: {"$lte": datetime.now(UTC)}}
        return self._source.now().delete(filter=expired)

    def _batch(self, scope: Scope, ops: list[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads come first, and a key's last write wins."""
        binding, now = self._source.binding(scope), datetime.now(UTC)
        results = [self._read(op, binding.own, now) for op in ops]
        puts = {_id(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        if kept := {name: op for name, op in puts.items() if op.value is not None}:
            stored = binding.own.narrow(filter=_live((), now)).get([*kept])
            created = {old.id: old.source["memory"]["created_at"] for old in stored}
            # Memories are listed by age, so those of one batch are a microsecond apart.
            records = [
                self._record(name, op, binding.field, now + timedelta(microseconds=at), created)
                for at, (name, op) in enumerate(kept.items())
            ]
            scope.upsert(records)
        if gone := puts.keys() - kept.keys():
            scope.delete(gone)
        return results

    def _read(self, op: Op, scope: Scope, now: datetime) -> Result:
        if isinstance(op, PutOp):
            return None
        if isinstance(op, GetOp):
            records = scope.narrow(filter=_live((), now)).get([_id(op.namespace, op.key)])
            _refresh(records if op.refresh_ttl else (), scope, now)
            return Item(**_item(records[0])) if records else None
        if min(op.offset, op.limit) < 0:
            raise QueryError("'offset' and 'limit' must be 0 or more.")
        if isinstance(op, ListNamespacesOp):
            return _namespaces(op, scope, now)[op.offset : op.offset + op.limit]
        found = list(islice(self._search(op, scope, now), op.offset, op.offset + op.limit))
        _refresh(found if op.refresh_ttl else (), scope, now)
        return [SearchItem(**_item(own), score=getattr(own, "relevance", None)) for own in found]

    def _search(self, op: SearchOp, scope: Scope, now: datetime) -> Iterator[Record | Hit]:
        try:
            wanted = json_copy(op.filter or {})
        except ValueError as error:
            raise FilterError(f"The filter was refused: {error}.") from None
        filter, passes = _live(op.namespace_prefix, now), _test(wanted)

        def listed(*more: Json) -> Iterator[Record]:
            records = scope.scan(all_of(filter, *more), order_by="memory.created_at")
            return (record for record in records if passes(record.attachment["value"]))

        if not (op.query or "").strip() or not op.limit:
            yield from listed()
            return
        among = {ID_KEY: {"$in": [record.id for record in listed()]}} if op.filter else filter
        k = min(op.offset + op.limit, limits.K)
        yield from scope.search(op.query, k, filter=among, **self._options)
        if not self._options.get("min_relevance"):  # Those with no text come last, with no score.
            yield from listed({"memory.searched": False})

    def _record(self, name: str, op: PutOp, field: str, now: datetime, created: Json) -> Record:
        try:
            if not isinstance(op.value, Mapping):
                raise ValueError(f"its value must be a dict, not {brief(op.value)}")
            if op.ttl is not None and not (isinstance(op.ttl, int | float) and 0 < op.ttl < 1e9):
                raise ValueError(f"its ttl must be a number of minutes, not {brief(op.ttl)}")
            value = json_copy(op.value)
        except ValueError as error:
            raise DocumentError(f"Memory {brief(op.key)} was refused: {error}.") from None
        paths = self._fields if op.index in (None, True) else op.index or ()
        if paths is None:
            texts = _lines(value, "")
        else:
            listed = [paths] if isinstance(paths, str) else paths
            texts = chain.from_iterable(get_text_at_path(value, path) for path in listed)
        text, stamp = "\n".join(texts), now.isoformat(timespec="microseconds")
        memory = {"namespace": _path(op.namespace), "key": op.key, "searched": bool(text.strip())}
        times = {"created_at": created.get(name, stamp), "updated_at": stamp}
        metadata: Json = {"memory": memory | times}
        if op.ttl is not None:
            metadata["memory"]["ttl"], metadata[_EXPIRES] = op.ttl, now + timedelta(minutes=op.ttl)
        return Record(name, join(text, metadata, field)[0], None, {"value": value})


def _path(namespace: Iterable[str]) -> str:
    """Each label is escaped and ends in a dot, so a prefix of the path is one of whole labels."""
    labels = (quote(label, errors="surrogatepass").replace(".", "%2E") for label in namespace)
    return "".join(f"{label}." for label in labels)


def _labels(path: str) -> tuple[str, ...]:
    return tuple(unquote(label, errors="surrogatepass") for label in path.split(".")[:-1])


def _id(namespace: Iterable[str], key: str) -> str:
    return f"memory:{hashlib.sha256(_path([*namespace, key]).encode()).hexdigest()[:32]}"


def _live(prefix: Sequence[str], now: datetime) -> Json:
    """A filter for the memories under a prefix that have not expired."""
    under = {"$prefix": _path(prefix)} if prefix else {"$exists": True}
    return {"memory.namespace": under, "$not": {_EXPIRES: {"$lte": now}}}


def _item(stored: Record | Hit) -> Json:
    memory = stored.source["memory"]
    times = {name: datetime.fromisoformat(memory[name]) for name in ("created_at", "updated_at")}
    place = {"namespace": _labels(memory["namespace"]), "key": memory["key"]}
    return {"value": stored.attachment["value"], **place, **times}


def _lines(value: Any, label: str) -> Iterator[str]:
    """A value as text for a model: each scalar on a line, after its key."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lines(inner, f"{key}: ")
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(inner, label)
    elif value is not None:
        yield f"{label}{value}"


def _refresh(found: Iterable[Record | Hit], scope: Scope, now: datetime) -> None:
    """Start these memories' time to live again, unless they have been replaced meanwhile."""
    by_ttl = defaultdict(list)
    for stored in () if scope.read_only else found:
        if ttl := stored.source["memory"].get("ttl"):
            by_ttl[ttl].append(stored.id)
    for ttl, ids in by_ttl.items():
        scope.update(ids, {"memory.ttl": ttl}, set={_EXPIRES: now + timedelta(minutes=ttl)})


def _namespaces(op: ListNamespacesOp, scope: Scope, now: datetime) -> list[tuple[str, ...]]:
    def fits(labels: tuple[str, ...], condition: MatchCondition) -> bool:
        wanted = condition.path
        start = 0 if condition.match_type == "prefix" else len(labels) - len(wanted)
        pairs = zip(labels[start:], wanted, strict=False)
        return len(labels) >= len(wanted) and all(want in ("*", own) for own, want in pairs)

    stored = map(_labels, scope.facets("memory.namespace", _live((), now)))
    fitting = (own for own in stored if all(fits(own, c) for c in op.match_conditions or ()))
    return sorted({labels[: op.max_depth] for labels in fitting})


def _test(wanted: Any) -> Callable[[Any], bool]:
    """One part of a filter, as a test of a value. A missing key counts as None."""
    if isinstance(wanted, list):
        items = list(map(_test, wanted))
        return lambda got: (
            isinstance(got, list) and len(got) == len(items) and all(map(operator.call, items, got))
        )
    if not isinstance(wanted, dict):
        return lambda got: bool(got == wanted)
    if not any(key.startswith("$") for key in wanted):
        tests = {key: _test(inner) for key, inner in wanted.items()}
        return lambda got: isinstance(got, dict) and all(tests[k](got.get(k)) for k in tests)
    refuse_unknown(wanted, ("$eq", "$ne", *_ORDERS), FilterError)
    return lambda got: all(_holds(got, name, operand) for name, operand in wanted.items())


def _holds(got: Any, name: str, operand: Any) -> bool:
    if name not in _ORDERS:
        return bool(got == operand) == (name == "$eq")
    with suppress(TypeError, ValueError):
        return bool(_ORDERS[name](float(got), float(operand)))
    return isinstance(got, str) and isinstance(operand, str) and _ORDERS[name](got, operand)
