"""The commands that search and show what an index holds."""

import os
import sys
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args

from click import Choice, ClickException, UsageError, argument, option

from semantic_retriever import ALL_ROLES, Hit, Recency, SemanticIndex
from semantic_retriever.cli.options import SCOPE, Place, all_of, command, flag, repeated, scope_of
from semantic_retriever.cli.terminal import excerpt, note, printable
from semantic_retriever.documents import Json
from semantic_retriever.errors import brief
from semantic_retriever.evaluation import read_questions
from semantic_retriever.files.lines import line_of
from semantic_retriever.files.messages import counted
from semantic_retriever.schema.mapping import parse_mapping
from semantic_retriever.search.request import Mode, Plan, Unit
from semantic_retriever.text.highlighting import matches
from semantic_retriever.text.unicode import json_line

_SHARED = repeated("--shared", metavar="TENANT", help="Also read this tenant's open documents.")
_OFFSET = option("--offset", default=0, metavar="N", help="Skip this many.")
_RANKING = [
    *SCOPE,
    _SHARED,
    option("--mode", type=Choice(get_args(Mode)), help="How to rank (default: hybrid, if it can)."),
    repeated("--field", "fields", metavar="FIELD[^WEIGHT]", help="Search this field, not all."),
    option("--min-relevance", type=float, metavar="0..1", help="Leave out less relevant hits."),
    option("--typos/--no-typos", default=True, help="Correct words that no document has."),
    option("--rerank", metavar="MODEL", help="A cross-encoder that reorders the best hits."),
]
_HTTP = "host port audience issuer jwks_url public_key tenant_claim roles_claim"


@command(
    'search ./helpdesk "refund window" --tenant acme --role agent',
    argument("query"),
    *_RANKING,
    option("-k", "--k", default=10, help="How many hits (default: 10)."),
    _OFFSET,
    option("--group-by", metavar="KEY", help="Keep only the best hit for each value of this key."),
    option("--recency", metavar="KEY", help="Favour documents with a later date under this key."),
    option("--half-life", type=float, metavar="DAYS", help="That of --recency (default: 90)."),
    option("--context", default=0, metavar="N", help="Widen each hit by N passages a side."),
    option("--unit", type=Choice(get_args(Unit)), default="document", help="What a hit is."),
    option("--plan", type=Choice(get_args(Plan)), default="auto", help="How vectors are searched."),
    flag("--json", help="Print the hits as one JSON array, each with its whole source."),
    flag("--explain", help="Add the plan, the number of matching documents, and each leg's score."),
    option("--id", help="Also say where this document ranks, or why it does not."),
    option("--color", type=Choice(["auto", "always", "never"]), help="Colour the matching words."),
)
def search(at: Place, json: bool, explain: bool, color: str | None, **options: Any) -> None:
    """Search a tenant's documents, and those that are shared with it."""
    scope = scope_of(index := at.open(), options)
    options["recency"] = _recency(options["recency"], options.pop("half_life"))
    found = scope.explain(**_with_mode(index, options))
    if json:
        print(json_line(asdict(found) if explain or found.document else asdict(found)["hits"]))
        return
    if explain:
        plans = ", ".join(f"{plan} on {field}" for field, plan in found.plans.items())
        print(f"plan: {printable(plans) or 'no dense leg ran'}")
        print(f"where: {json_line(found.where)}\nmatching: {counted(found.matching, 'document')}\n")
    if found.document:
        print(printable(f"{found.document.id}: {found.document.reason}"), end="\n\n")
    if not found.hits:
        print("No hits.")
    wanted = (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) and not os.getenv("NO_COLOR")
    colored = color == "always" or (color != "never" and bool(wanted))
    for rank, hit in enumerate(found.hits, start=options["offset"] + 1):
        field = scope.catalog.fields[hit.field].options
        spans = matches(found.query or "", hit.text, field.analyzer, field.search_analyzer)
        print(printable(f"{rank}. {hit.id}  ({_facts(hit, scope.tenant)})"))
        if hit.headings:
            print(f"   {printable(' > '.join(hit.headings))}")
        print(f"   {excerpt(hit.text, spans, color=colored, whole=options['context'] > 0)}")
        if spans and not colored:
            words = dict.fromkeys(hit.text[start:end] for start, end in spans)
            print(f"   matched: {printable(', '.join(words))}")
        if explain:
            legs = ", ".join(f"{leg} {score:.3f}" for leg, score in hit.scores.items())
            print(printable(f"   legs: {legs}; passage: {hit.field}[{hit.start}:{hit.end}]"))
        print()


@command(
    "list ./helpdesk --tenant acme --order-by updated --desc --limit 20",
    *SCOPE,
    option("--order-by", metavar="KEY", help="Sort by this key; documents without it come last."),
    flag("--desc", help="Start with the highest value."),
    _OFFSET,
    option("--limit", type=int, metavar="N", help="List no more than this many."),
    flag("--json", help="Print whole documents, as JSON Lines."),
)
def list_ids(at: Place, order_by: str | None, desc: bool, json: bool, **options: Any) -> None:
    """List the ids of a tenant's documents, in order."""
    if desc and order_by is None:
        raise ClickException("--desc needs --order-by. The key of the ids is _id.")
    order_by = f"-{order_by.removeprefix('-')}" if desc and order_by else order_by
    scope = scope_of(at.open(), options)
    for record in scope.scan(order_by=order_by, **options):
        print(json_line(line_of(record, scope.tenant)) if json else printable(record.id))


@command(
    "facets ./helpdesk language --tenant acme",
    argument("key"),
    *SCOPE,
    _SHARED,
    flag("--json", help="Print one JSON array of objects with a value and a count."),
)
def facets(at: Place, key: str, json: bool, **options: Any) -> None:
    """Count the documents that have each value of a key, commonest first."""
    found = scope_of(at.open(), options).facets(key)
    counts = [(getattr(value, "value", value), count) for value, count in found.items()]
    if json:
        print(json_line([{"value": value, "count": count} for value, count in counts]))
    for value, count in () if json else counts:
        print(f"{count}\t{printable(value if isinstance(value, str) else json_line(value))}")


@command(
    "evaluate ./helpdesk questions.jsonl --tenant acme",
    argument("questions"),
    *_RANKING,
    flag("--json", help="Print the report as JSON."),
)
def evaluate(at: Place, questions: str, json: bool, **options: Any) -> None:
    """Measure each mode on lines of {"query": ..., "ids": [...]}, and choose a threshold."""
    scope = scope_of(index := at.open(), options)
    if (mode := _with_mode(index, options)["mode"]) != "hybrid":
        options["mode"] = mode
    given = {name: value for name, value in options.items() if value not in (None, ())}
    report = scope.evaluate(read_questions(Path(questions).read_bytes()), **given)
    print(json_line(asdict(report)) if json else "\n".join(map(printable, str(report).split("\n"))))


@command("usage ./helpdesk --tenant acme", option("--tenant", help="Only this tenant."))
def usage(at: Place, tenant: str | None) -> None:
    """Print the documents, passages and bytes of each tenant, as JSON Lines."""
    index = at.open()
    for name in index.tenants() if tenant is None else [tenant]:
        print(json_line({"tenant": name, **asdict(index.usage(name))}))


@command("info ./helpdesk --json", flag("--json", help="Print JSON, with mapping and settings."))
def info(at: Place, json: bool) -> None:
    """Show the fields, and the tenants with their document counts."""
    index = at.open()
    tenants = {name: index.scope(name, ALL_ROLES).count() for name in index.tenants()}
    if json:
        facts = {"documents": sum(tenants.values()), "tenants": tenants}
        print(json_line({**facts, "mapping": index.mapping, "settings": index.settings}))
        return
    print(f"{counted(sum(tenants.values()), 'document')} of {counted(len(tenants), 'tenant')}")
    print("\nFields")
    for path, field in parse_mapping(index.mapping)[0].fields.items():
        model = f", {field.semantic.model_id}" if field.semantic else ""
        print(printable(f"  {path}: {field.options.type}{model}"))
    print("\nTenants")
    for name, count in tenants.items():
        print(printable(f"  {name}: {counted(count, 'document')}"))


@command(
    "mcp ./helpdesk --tenant acme --filterable language:keyword",
    *_RANKING,
    option("-k", "--k", default=4, help="How many hits (default: 4)."),
    option("--description", help="Tells the model what the documents are about."),
    repeated("--filterable", metavar="FIELD[:TYPE]", help="A field that the model may filter on."),
    repeated("--metadata", metavar="FIELD", help="A field that the model is shown."),
    option("--max-chars", default=8000, metavar="N", help="The longest answer (default: 8000)."),
    flag("--http", help="Serve every tenant at /mcp. A caller's JWT names the tenant and roles."),
    option("--host", help="Where to listen (default: 127.0.0.1)."),
    option("--port", type=int, help="The port to listen on (default: 8000)."),
    option("--audience", help="What a token's aud must be."),
    option("--issuer", help="What a token's iss must be."),
    option("--jwks-url", metavar="URL", help="The address of the issuer's public keys."),
    option("--public-key", metavar="FILE", help="A PEM file with the issuer's public key."),
    option("--tenant-claim", metavar="CLAIM", help="The one with the tenant (default: tenant)."),
    option("--roles-claim", metavar="CLAIM", help="The one with the roles (default: roles)."),
)
def mcp(at: Place, http: bool, filterable: list[str], **options: Any) -> None:
    """Serve search and fetch tools to an MCP client, over stdio or HTTP.

    Over stdio, the tenants, the roles and the filters are fixed at launch. Over HTTP, tokens are
    checked with --jwks-url, --public-key or the secret in $SEMANTIC_RETRIEVER_JWT_SECRET.
    """
    server = {key: value for key in _HTTP.split() if (value := options.pop(key)) is not None}
    scoped = [options.pop(key) for key in ("tenant", "role", "all_roles") if http]
    if any(scoped) or (server and not http):
        raise UsageError("Give either --tenant and roles, or --http and its options.")
    from semantic_retriever.adapters import mcp_http, mcp_server

    typed = (field.partition(":") for field in filterable)
    options["filterable"] = {name: kind or None for name, _, kind in typed}
    options = _with_mode(index := at.open(), options)
    if not http:
        mcp_server.serve(scope_of(index, options).narrow(read_only=True), **options)
        return
    if "public_key" in server:
        server["public_key"] = Path(server["public_key"]).read_text("latin-1")
    options["filter"] = all_of(options["filter"])
    secret = os.getenv("SEMANTIC_RETRIEVER_JWT_SECRET") or None
    mcp_http.serve_http(index, secret=secret, **options | server)


def _with_mode(index: SemanticIndex, options: Json) -> Json:
    mode, fields = options["mode"], options["fields"]
    models = [field.model_id for field in parse_mapping(index.mapping)[0].semantic.values()]
    if not (mode or fields) and "external" in models:
        note("Searching by keyword, since the vectors are external and no model embeds queries.")
        mode = "keyword"
    elif not (mode or fields) and (missing := index.missing_encoders()):
        note(f"Searching by keyword, since only Python has the encoder object {brief(missing[0])}.")
        mode = "keyword"
    return options | {"mode": mode or "hybrid", "fields": fields or None}


def _recency(key: str | None, days: float | None) -> Recency | None:
    if key is None and days is not None:
        raise ClickException("--half-life needs --recency, which names the key with the date.")
    if days is not None and not 0 < days <= timedelta.max.days:
        raise ClickException(f"--half-life must be a positive number of days, not {days:g}.")
    return None if key is None else Recency(key, timedelta(days or 90))


def _facts(hit: Hit, own_tenant: str) -> str:
    tenant = "" if hit.tenant == own_tenant else f"tenant {hit.tenant}, "
    page = f"page {number}, " if type(number := hit.source.get("page")) is int else ""
    relevance = "" if hit.relevance is None else f", relevance {hit.relevance:.2f}"
    return f"{tenant}{page}score {hit.score:.3f}{relevance}"
