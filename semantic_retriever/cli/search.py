"""The `search` command."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta

from semantic_retriever import Explanation, Hit, Recency
from semantic_retriever.access import Roles
from semantic_retriever.adapters.tool import json_line, text_fields
from semantic_retriever.cli.highlight import excerpt, matches
from semantic_retriever.cli.layout import PAGE_KEY
from semantic_retriever.cli.options import (
    CommandError,
    Location,
    chosen_mode,
    chosen_scope,
    open_existing,
)
from semantic_retriever.cli.terminal import counted, printable, wants_color
from semantic_retriever.search.request import Mode, Plan, Unit

HALF_LIFE_DAYS = 90


def search(
    location: Location,
    *,
    query: str,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    shared: Sequence[str],
    k: int,
    mode: Mode | None,
    fields: Sequence[str],
    min_relevance: float | None,
    rerank: str | None,
    offset: int,
    group_by: str | None,
    recency: str | None,
    half_life: float | None,
    context: int,
    unit: Unit,
    plan: Plan,
    as_json: bool,
    explain: bool,
    color: str,
) -> None:
    """Search a tenant's documents, and those that are shared with it.

    Example:
      semantic-retriever search ./helpdesk "refund window" --tenant acme --role agent
    """
    with open_existing(location) as index:
        scope = chosen_scope(index, tenant, roles, filters, shared)
        explanation = scope.explain(
            query,
            k=k,
            mode=chosen_mode(scope, mode, fields),
            fields=fields or None,
            min_relevance=min_relevance,
            rerank=rerank,
            offset=offset,
            group_by=group_by,
            recency=_recency(recency, half_life),
            context=context,
            unit=unit,
            plan=plan,
        )
        searched = text_fields(scope.mapping)
    if as_json:
        whole = asdict(explanation)
        print(json_line(whole if explain else whole["hits"]))
        return
    if explain:
        _print_plan(explanation)
    if not explanation.hits:
        print("No hits.")
    colored = wants_color(color)
    for rank, hit in enumerate(explanation.hits, start=offset + 1):
        spans = matches(query, hit.text, searched.get(hit.field))
        print(printable(f"{rank}. {hit.id}  ({_facts(hit, scope.tenant)})"))
        if hit.headings:
            print(f"   {printable(' > '.join(hit.headings))}")
        print(f"   {excerpt(hit.text, spans, color=colored, whole=context > 0)}")
        if spans and not colored:
            words = dict.fromkeys(hit.text[start:end] for start, end in spans)
            print(f"   matched: {printable(', '.join(words))}")
        if explain:
            legs = ", ".join(f"{leg} {score:.3f}" for leg, score in hit.scores.items())
            print(printable(f"   legs: {legs}; passage: {hit.field}[{hit.start}:{hit.end}]"))
        print()


def _recency(key: str | None, days: float | None) -> Recency | None:
    if key is None:
        if days is not None:
            raise CommandError("--half-life needs --recency, which names the key with the date.")
        return None
    if days is not None and not 0 < days <= timedelta.max.days:
        raise CommandError(f"--half-life must be a positive number of days, not {days:g}.")
    return Recency(key, timedelta(days or HALF_LIFE_DAYS))


def _print_plan(explanation: Explanation) -> None:
    plans = ", ".join(f"{plan} on {field}" for field, plan in explanation.plans.items())
    print(f"plan: {printable(plans) or 'no dense leg ran'}")
    print(f"where: {printable(json_line(explanation.where))}")
    print(f"matching: {counted(explanation.matching, 'document')}\n")


def _facts(hit: Hit, own_tenant: str) -> str:
    tenant = "" if hit.tenant == own_tenant else f"tenant {hit.tenant}, "
    number = hit.source.get(PAGE_KEY)
    page = f"page {number}, " if type(number) is int else ""
    relevance = "" if hit.relevance is None else f", relevance {hit.relevance:.2f}"
    return f"{tenant}{page}score {hit.score:.3f}{relevance}"
