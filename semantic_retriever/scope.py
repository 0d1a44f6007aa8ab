"""A tenant's documents as one set of roles sees them. Every read and delete goes through here."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self
from uuid import UUID

from semantic_retriever import dates
from semantic_retriever.access import ALL_ROLES, Access, HeldRoles, Roles, checked_roles
from semantic_retriever.documents import Hit, Json, Record, Vector, name_of
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, FilterError, QueryError, ScopeError, brief
from semantic_retriever.evaluation import Evaluation, evaluate
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ingest.change import Selection, delete, update
from semantic_retriever.ingest.operations import parse_operations
from semantic_retriever.ingest.store import Options, upsert
from semantic_retriever.ingest.sync import SyncReport, sync
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.describe import describe
from semantic_retriever.search import listing
from semantic_retriever.search.clauses import search_body
from semantic_retriever.search.explain import Explanation, explain
from semantic_retriever.search.queries import Embedded, searched_fields
from semantic_retriever.search.request import (
    Distinct,
    Fields,
    FusionChoice,
    Mmr,
    Mode,
    Plan,
    Recency,
    RerankChoice,
    Synonyms,
    Unit,
    parse_request,
)
from semantic_retriever.search.run import search
from semantic_retriever.tracing import traced

Id = str | int | UUID
Ids = Iterable[Id]


class Scope:
    """One tenant, some roles and a pinned filter. Get one from `SemanticIndex.scope`.

    It is immutable and thread-safe, and nothing that is passed to it can widen it.
    """

    __slots__ = ("_engine", "_granted")

    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine = engine
        self._granted = access

    @property
    def _access(self) -> Access:
        """A pinned "now" is the time of each call, or a scope would keep showing what expired."""
        granted = self._granted
        return granted.as_of(dates.now()) if granted.follows_the_clock else granted

    @property
    def tenant(self) -> str:
        """The scope's own tenant, to which its writes go."""
        return self._granted.tenant

    @property
    def roles(self) -> HeldRoles:
        """The roles that it holds in its own tenant, or `ALL_ROLES`."""
        return self._access.roles

    @property
    def shared(self) -> tuple[str, ...]:
        """The other tenants that this scope reads."""
        return tuple(other.tenant for other in self._granted.shared)

    @property
    def read_only(self) -> bool:
        """Whether it refuses every write and delete."""
        return self._access.read_only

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
    def catalog(self) -> Catalog:
        """The parsed mapping and settings as this handle last saw them, for an integration."""
        return self._engine.ledger.latest_catalog

    def narrow(
        self, *, roles: Roles | None = None, filter: Any = None, read_only: bool = False
    ) -> "Scope":
        """This scope with fewer rights.

        Args:
            roles: Some of the roles that it holds in its own tenant.
            filter: One more filter to pin, which holds in shared tenants too.
            read_only: Refuses every write and delete, for good.
        """
        access = self._access.pinning(self._parse(filter))
        if roles is not None:
            kept = checked_roles(roles)
            if self.roles is not ALL_ROLES and (kept is ALL_ROLES or not kept <= self.roles):
                raise ScopeError(
                    f"A scope can only narrow, and it does not hold all of {brief(roles)}."
                )
            access = replace(access, roles=kept)
        return Scope(self._engine, replace(access, read_only=True) if read_only else access)

    def embedding_with(self, encoder: Encoder) -> "Scope":
        """This scope, with a model for the texts and queries of the "external" field."""
        return Scope(self._engine.with_external(encoder), self._granted)

    def within(self, tenant: str) -> "Scope":
        """What this scope sees of one of its tenants. A shared one stays read-only."""
        access = self._granted
        if tenant == access.tenant:
            return Scope(self._engine, access.own) if access.shared else self
        for other in access.shared:
            if other.tenant == tenant:
                return Scope(self._engine, replace(other, read_only=True))
        raise ScopeError(f"This scope does not read the tenant {brief(tenant)}.")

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
        offset: int = 0,
        group_by: str | None = None,
        recency: Recency | None = None,
        context: int = 0,
        synonyms: Synonyms = None,
        typos: bool = True,
        distinct: Distinct = None,
    ) -> list[Hit]:
        """The best `k` hits among the documents that pass `filter`, best first.

        Args:
            mode: "hybrid", "semantic" or "keyword".
            fields: The fields to search, as a list or as `{field: weight}`. All by default.
            unit: "document" gives each once, shown by its best passage; "passage" gives passages.
            plan: How dense vectors are searched: "exact", "chroma", or "auto" to choose.
            vector: The query's dense vector, if you have it. `query` is then optional.
            min_relevance: Leaves out hits whose `relevance` is lower. 0.5 is a sensible cut.
            fusion: "rrf", "min_max", "l2" or a `Fusion`, in place of the default.
            rerank: A cross-encoder's name, an object with `predict(pairs)`, or a `Rerank`.
            mmr: Trades some relevance for variety.
            offset: Skips this many hits of the same ranking.
            group_by: Keeps only the best hit for each value of this key.
            recency: Favours newer documents among the relevant ones.
            context: Widens each hit by this many passages on either side.
            synonyms: `{word or phrase: [what it also finds]}`. The word itself ranks first.
            typos: Corrects words that no visible document has, except in "semantic" mode.
            distinct: A function that gives a hit's key. Only the best hit with each key is kept.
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
            offset=offset,
            group_by=group_by,
            recency=recency,
            context=context,
            synonyms=synonyms,
            typos=typos,
            distinct=distinct,
        )
        return search(self._engine, self._access, request).hits

    def explain(
        self, query: str | None = None, k: int = 10, *, id: Id | None = None, **options: Any
    ) -> Explanation:
        """Like `search`, but also says which plan ran, and what became of the document `id`."""
        name = None if id is None else _encoded([id])[0]
        return explain(self._engine, self._access, parse_request(query, k, **options), name)

    def evaluate(
        self, questions: Iterable[Mapping[str, Any]], *, choose: bool = True, **options: Any
    ) -> Evaluation:
        """Measure each mode on `{"query": ..., "ids": [...]}`, with no ids if it has no answer.

        Args:
            choose: Also chooses a fusion and a threshold on half of the questions, and scores
                them on the rest. A `fusion` among the options is kept.
            options: Those of `search`, apart from `k`. With `mode`, only that one is measured.
        """
        if "k" in options:
            raise QueryError("evaluate() looks at the top 10, so it takes no 'k'.")
        engine, request = self._engine, parse_request("?", 10, **options)
        embedded: Embedded = {}
        fields = [field for field, _ in searched_fields(request, engine.ledger.catalog())]
        shares = request.fusion.weights or {"semantic": 1, "keyword": 1}
        semantic, keyword = any(f.semantic for f in fields), any(f.analyzer for f in fields)
        possible = {
            "hybrid": semantic and keyword,
            "semantic": semantic and shares["semantic"],
            "keyword": keyword and shares["keyword"] and not request.mmr,
        }
        modes = [mode for mode, there in possible.items() if there] or [request.mode]

        def name(hit: Hit) -> str:
            """As in `get`, an id that two tenants use means the scope's own document."""
            hidden = hit.tenant != self.tenant and self.within(self.tenant).get([hit.id])
            return f"{hit.tenant}::{hit.id}" if hidden else hit.id

        def found(query: str, **own: Any) -> list[tuple[str, float]]:
            asked = parse_request(query, 10, **options | own)
            hits = search(engine, self._access, asked, embedded).hits
            return [(it, hits[0].relevance or 0) for it in dict.fromkeys(map(name, hits))]

        chosen = [request.mode] if "mode" in options else modes
        return evaluate(found, questions, chosen, choose=choose, fusion=options.get("fusion"))

    def query(self, body: Mapping[str, Any]) -> list[Hit]:
        """The hits of an OpenSearch search body, with `query`, `size`, `from` and `collapse`.

        The query is `neural`, `hybrid`, or any clause that a filter takes.
        """
        return search_body(self._engine, self._access, body)

    def upsert(
        self,
        documents: Iterable[Mapping[str, Any] | Record],
        *,
        batch_size: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """Store documents, each replacing any with its id, and return their ids.

        Args:
            batch_size: The most texts in one call of a model, in place of the index's settings.
            progress: Shows a bar.
        """
        return upsert(
            self._engine, documents, Options(self._writing(), batch_size=batch_size), progress
        )

    def update(
        self,
        ids: Ids | None = None,
        filter: Any = None,
        *,
        set: Mapping[str, Any] | None = None,
        unset: Iterable[str] | None = None,
        add: Mapping[str, Any] | None = None,
        remove: Mapping[str, Any] | None = None,
    ) -> int:
        """Change the metadata of the documents that have one of `ids` and pass `filter`.

        It is one transaction, and calls no model. Returns how many documents it selected.

        Args:
            set: New values by key. A dotted key reaches into objects.
            unset: The keys to remove.
            add: By key, members to add to a list that lacks them.
            remove: By key, members to remove from a list.
        """
        selection = self._selection(ids, filter, "update() needs ids or a condition.")
        operations = parse_operations(set, unset, add, remove)
        return traced("update", self.tenant, partial(update, self._engine, selection, operations))

    def sync(
        self,
        documents: Iterable[Mapping[str, Any] | Record],
        *,
        filter: Any,
        progress: bool = False,
    ) -> SyncReport:
        """Make the documents under `filter` equal to those given. `{}` stands for the whole scope.

        Text that the tenant already holds is not embedded again. Documents are deleted last, and
        not at all after a failure.
        """
        access = self._writing()
        # A list of conditions that came out empty must not delete other sources' documents.
        if (node := self._parse(filter)) == EVERYTHING and filter != {}:
            raise FilterError(
                "sync() needs a filter with a condition. To sync the whole scope, pass {}."
            )
        work = partial(sync, self._engine, access, documents, node, progress)
        return traced("sync", self.tenant, work)

    def get(self, ids: Ids) -> list[Record]:
        """The documents with these ids, in their order. Unknown and hidden ones are left out.

        Where a shared tenant uses the same id, the scope's own document is given.
        """
        return listing.get(self._engine, self._access, _encoded(ids))

    def scan(
        self,
        filter: Any = None,
        *,
        order_by: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        group_by: str | None = None,
    ) -> Iterator[Record]:
        """The documents that pass `filter`, read a page at a time.

        Args:
            order_by: A key to sort by, or "-key" to descend. Documents without it come last, and
                ties are in the order of their ids.
            offset: Skips this many.
            limit: Gives no more than this many.
            group_by: Keeps only the first document for each value of this key.
        """
        return listing.scan(
            self._engine, self._access, self._parse(filter), order_by, offset, limit, group_by
        )

    def count(self, filter: Any = None) -> int:
        """How many documents pass `filter`."""
        return listing.count(self._engine, self._access, self._parse(filter))

    def facets(self, key: str, filter: Any = None) -> dict[Any, int]:
        """Each value of `key` with its number of documents that pass `filter`, commonest first."""
        return listing.facets(self._engine, self._access, key, self._parse(filter))

    def delete(
        self, ids: Ids | None = None, filter: Any = None, *, keep_roles: bool = False
    ) -> int:
        """Delete the documents that have one of `ids` and pass `filter`. Returns how many.

        Args:
            keep_roles: For a framework that updates by deleting and then adding. The next records
                with the same `whole` get the roles that they would have taken over from these.
        """
        refusal = "delete() needs ids or a condition. To delete everything, use clear()."
        selection = self._selection(ids, filter, refusal)._replace(leaves_roles=keep_roles)
        return traced("delete", self.tenant, partial(delete, self._engine, selection))

    def clear(self) -> int:
        """Delete every document of its own tenant that this scope can see. Returns how many."""
        selection = Selection(self._writing(), None)
        return traced("delete", self.tenant, partial(delete, self._engine, selection))

    def _writing(self) -> Access:
        if self._access.read_only:
            raise ScopeError("This scope is read-only.")
        return self._access

    def _selection(self, ids: Ids | None, filter: Any, refusal: str) -> Selection:
        access, node = self._writing(), self._parse(filter)
        if ids is None and node == EVERYTHING:
            raise FilterError(refusal)
        return Selection(access, None if ids is None else _encoded(ids), node)

    def _parse(self, filter: Any) -> Node:
        if filter is None:
            return EVERYTHING
        return parse_filter(filter, self._engine.ledger.catalog().mapping.fields)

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
    for given in map(name_of, ids):
        if not isinstance(given, str):
            raise DocumentError(
                f"An id must be a string, an integer or a UUID, not {brief(given)}."
            )
        encoded.append(given.encode(errors="surrogatepass"))
    return list(dict.fromkeys(encoded))
