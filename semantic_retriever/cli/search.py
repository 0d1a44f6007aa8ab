"""The `search` command."""

from argparse import Namespace
from dataclasses import asdict

from semantic_retriever import Explanation, Hit
from semantic_retriever.adapters.tool import json_line, text_fields
from semantic_retriever.cli.highlight import excerpt, matches
from semantic_retriever.cli.options import chosen_scope, open_existing, search_options
from semantic_retriever.cli.terminal import counted, printable, wants_color


def search(args: Namespace) -> None:
    with open_existing(args) as index:
        scope = chosen_scope(index, args)
        options = search_options(scope, args) | {"unit": args.unit, "plan": args.plan}
        explanation = scope.explain(args.query, **options)
        fields = text_fields(scope.mapping)
    if args.json:
        whole = asdict(explanation)
        print(json_line(whole if args.explain else whole["hits"]))
        return
    if args.explain:
        _print_plan(explanation)
    if not explanation.hits:
        print("No hits.")
    color = wants_color(args.color)
    for rank, hit in enumerate(explanation.hits, start=1):
        spans = matches(args.query, hit.text, fields.get(hit.field))
        print(f"{rank}. {printable(hit.id)}  ({_scores(hit)})")
        print(f"   {excerpt(hit.text, spans, color=color)}")
        if spans and not color:
            words = dict.fromkeys(hit.text[start:end] for start, end in spans)
            print(f"   matched: {printable(', '.join(words))}")
        if args.explain:
            legs = ", ".join(f"{leg} {score:.3f}" for leg, score in hit.scores.items())
            print(printable(f"   legs: {legs}; passage: {hit.field}[{hit.start}:{hit.end}]"))
        print()


def _print_plan(explanation: Explanation) -> None:
    plans = ", ".join(f"{plan} on {field}" for field, plan in explanation.plans.items())
    print(f"plan: {printable(plans) or 'no dense leg ran'}")
    print(f"where: {printable(json_line(explanation.where))}")
    print(f"matching: {counted(explanation.matching, 'document')}\n")


def _scores(hit: Hit) -> str:
    relevance = "" if hit.relevance is None else f", relevance {hit.relevance:.2f}"
    return f"score {hit.score:.3f}{relevance}"
