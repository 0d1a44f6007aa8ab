"""A tenant's documents as one set of roles sees them. Every read and delete goes through here."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from semantic_retriever.access import ALL_ROLES, Access, HeldRoles, Roles, checked_roles
from semantic_retriever.documents import Hit, Json, Record, Vector
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, FilterError, ScopeError, brief
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import EVERYTHING, Node, all_of
from semantic_retriever.ingest.upsert import upsert
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.describe import describe
from semantic_retriever.search.request import (
    Fields,
    FusionChoice,
    Mmr,
    Mode,
    Plan,
    RerankChoice,
    Unit,
    parse_request,
)
from semantic_retriever.search.run import Explanation, explain, search

_PAGE = 200


class Scope:
    """One tenant, some roles and a pinned filter. Get one from `SemanticIndex.scope`.

    It is immutable and thread-safe, and nothing that is passed to it can widen it.
    """

    __slots__ = ("_access", "_engine")

    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine = engine
        self._access = access

    @property
    def tenant(self) -> str:
        return self._access.tenant

    @property
    def roles(self) -> HeldRoles:
        return self._access.roles

    @property
    def mapping(self) -> Json:
        """The index's mapping."""
        catalog = self._engine.ledger.catalog()
        return describe(catalog.mapping, catalog.fingerprints)

    @property
    def semantic_fields(self) -> dict[str, str]:
        """The `model_id` of each semantic field, by path, in the mapping's order."""
        declared = self._engine.ledger.latest_catalog.mapping.semantic
        return {path: field.model_id for path, field in declared.items()}

    @property
    def encoders(self) -> dict[str, object]:
        """By field, the encoder objects that the index was given in `models`."""
        supplied = self._engine.models.supplied
        return {path: supplied[at] for path, at in self.semantic_fields.items() if at in supplied}

    @property
    def _catalog(self) -> Catalog:
        """The typed mapping as it was last seen, for the adapters."""
        return self._engine.ledger.latest_catalog

    def _passage_spans(self, ids: Iterable[str]) -> dict[str, dict[str, list[Any]]]:
        """By visible id and field path, the (item, start, end) of each passage."""
        with self._engine.ledger.read() as reader:
            if (tenant := reader.tenant(self.tenant)) is None:
                return {}
            records = self._passing(reader, tenant, _encoded(ids), EVERYTHING)
            stored = reader.documents_with_passages(tenant.key, records)
            return {
                record.id: {
                    path: list(map(passages.span, range(passages.size)))
                    for path, layer in reader.catalog.fields.items()
                    for passages in [stored[serial][1][layer.id]]
                }
                for serial, record in records.items()
            }

    def narrow(self, *, roles: Roles | None = None, filter: Any = None) -> "Scope":
        """This scope with some of its roles, or with one more filter pinned."""
        held = self.roles
        kept = held if roles is None else checked_roles(roles)
        if held is not ALL_ROLES and (kept is ALL_ROLES or not kept <= held):
            raise ScopeError(
                f"A scope can only narrow, and it does not hold all of {brief(roles)}."
            )
        pinned = all_of([self._access.pinned, self._parse(filter)])
        return Scope(self._engine, replace(self._access, roles=kept, pinned=pinned))

    def search(
        self,
        query: str | None = None,
        k: int = 10,
        *,
        filter: Any = None,
        mode: Mode = "hybrid",
        fields: Fields = None,
        unit: Unit = "document",
        plan: Plan = "auto",
        vector: Vector | None = None,
        min_relevance: float | None = None,
        fusion: FusionChoice = None,
        rerank: RerankChoice = None,
        mmr: Mmr | None = None,
    ) -> list[Hit]:
        """The best `k` hits among the documents that pass `filter`, best first.

        Args:
            mode: "hybrid", "semantic" or "keyword".
            fields: The fields to search, as a list or as `{field: weight}`. All by default.
            unit: "document" gives each once, shown by its best passage; "passage" gives passages.
            plan: How dense vectors are searched: "exact", "chroma", or "auto" to choose.
            vector: The query's dense vector, if you have it. `query` is then optional.
            min_relevance: Leaves out hits whose `relevance` is lower.
            fusion: "rrf", "min_max", "l2" or a `Fusion`, in place of the default.
            rerank: A cross-encoder's name, an object with `predict(pairs)`, or a `Rerank`.
            mmr: Trades some relevance for variety.
        """
        request = parse_request(
            query,
            k,
            filter=filter,
            mode=mode,
            fields=fields,
            unit=unit,
            plan=plan,
            vector=vector,
            min_relevance=min_relevance,
            fusion=fusion,
            rerank=rerank,
            mmr=mmr,
        )
        return search(self._engine, self._access, request)

    def explain(self, query: str | None = None, k: int = 10, **options: Any) -> Explanation:
        """Like `search`, but also says which plan ran and what `where` the filter compiles to."""
        return explain(self._engine, self._access, parse_request(query, k, **options))

    def upsert(
        self, documents: Iterable[Mapping[str, Any] | Record], *, progress: bool = False
    ) -> list[str]:
        """Store documents, each replacing any with its id, and return their ids."""
        return upsert(self._engine, self._access, documents, progress=progress)

    def get(self, ids: Iterable[str]) -> list[Record]:
        """The documents with these ids, in their order. Unknown and hidden ones are left out."""
        wanted = _encoded(ids)
        with self._engine.ledger.read() as reader:
            require_tenant(reader, self._access)
            tenant = reader.tenant(self.tenant)
            return self._records(reader, tenant, wanted, EVERYTHING) if tenant else []

    def scan(self, filter: Any = None) -> Iterator[Record]:
        """Every document that passes `filter`, in id order, a page at a time."""
        with self._engine.view(self._access) as view:
            node = self._parse(filter)
            (passing,) = view.masks(all_of([self._access.filter, node]))
            ids = sorted(view.roster.ids(np.flatnonzero(passing)))

        def pages() -> Iterator[Record]:
            for start in range(0, len(ids), _PAGE):
                with self._engine.ledger.read() as reader:
                    page = self._records(reader, view.tenant, ids[start : start + _PAGE], node)
                yield from page

        return pages()

    def count(self, filter: Any = None) -> int:
        with self._engine.view(self._access) as view:
            (passing,) = view.masks(all_of([self._access.filter, self._parse(filter)]))
            return int(np.count_nonzero(passing))

    def delete(self, ids: Iterable[str] | None = None, filter: Any = None) -> int:
        """Delete the documents that have one of `ids` and pass `filter`. Returns how many."""
        node = self._parse(filter)
        if ids is None and node == EVERYTHING:
            raise FilterError(
                "delete() needs ids or a condition. To delete everything, use clear()."
            )
        return self._delete(None if ids is None else _encoded(ids), node)

    def clear(self) -> int:
        """Delete every document that this scope can see. Returns how many."""
        return self._delete(None, EVERYTHING)

    def _parse(self, filter: Any) -> Node:
        if filter is None:
            return EVERYTHING
        return parse_filter(filter, self._engine.ledger.catalog().mapping.fields)

    def _passing(
        self, reader: Reader, tenant: Tenant, ids: list[bytes], node: Node
    ) -> dict[int, Record]:
        """By serial, in the order of `ids`."""
        stored = {one.id: one for one in reader.documents_by_id(tenant.key, ids)}
        records = {stored[key].serial: stored[key].record() for key in ids if key in stored}
        return {at: one for at, one in records.items() if self._access.sees(one, node)}

    def _records(
        self, reader: Reader, tenant: Tenant, ids: list[bytes], node: Node
    ) -> list[Record]:
        records = self._passing(reader, tenant, ids, node)
        if external := reader.catalog.external:
            for serial, passages in reader.passages(tenant.key, external.id, records):
                if passages.size:
                    records[serial] = replace(records[serial], vector=passages.matrix()[0].tolist())
        return list(records.values())

    def _delete(self, ids: list[bytes] | None, node: Node) -> int:
        with self._engine.ledger.write() as writer:
            require_tenant(writer, self._access)
            if ids == [] or writer.tenant(self.tenant) is None:
                return 0
            tenant = writer.lock([self.tenant])[self.tenant]
            if ids is None:
                view = self._engine.side_index.view(writer, tenant)
                (passing,) = view.masks(all_of([self._access.filter, node]))
                serials = view.roster.serials[passing].tolist()
            else:
                serials = list(self._passing(writer, tenant, ids, node))
            if serials:
                writer.change(tenant, serials, [])
        if serials:
            self._engine.after_write({tenant.key: tenant.name}, 0)
        return len(serials)

    def __repr__(self) -> str:
        return f"<Scope of tenant {brief(self.tenant)}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Scope cannot be pickled. Open the index in the other process.")


def _encoded(ids: object) -> list[bytes]:
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
        raise DocumentError(f"'ids' must be a list of strings, not {brief(ids)}.")
    encoded = []
    for one in ids:
        if not isinstance(one, str):
            raise DocumentError(f"An id must be a string, not {brief(one)}.")
        encoded.append(one.encode(errors="surrogatepass"))
    return list(dict.fromkeys(encoded))
