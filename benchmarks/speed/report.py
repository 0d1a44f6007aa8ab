"""Results as Markdown tables and a chart."""

from itertools import product

from benchmarks.speed.measure import FILTERS, SIZES


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def _cell(row):
    recall = f" ({row['recall']:.2f})" if "recall" in row else ""
    return f"{_number(row['p50'])} / {_number(row['p99'])}{recall}"


def _rows(results, kind):
    """By system, then by (size, filter)."""
    found = {}
    for system in results.values():
        for row in system["searches"]["rows"]:
            if row["kind"] == kind:
                found.setdefault(row["system"], {})[row["size"], row["filter"]] = row
    return found


def tables(results):
    columns = list(product(SIZES, FILTERS))
    for kind in ("dense", "hybrid"):
        header = [f"{kind.title()}: p50 / p99 ms (recall)", *(f"{s}, {f}" for s, f in columns)]
        rows = _rows(results, kind).items()
        yield _table(header, [[name, *(_cell(row[at]) for at in columns)] for name, row in rows])
    if writes := results.get("ours", {}).get("writes"):
        header = ["A write before each search", *(f"{w['kind']}, {w['size']}" for w in writes)]
        searching = ["ours, the search: p50 / p99 ms", *map(_cell, writes)]
        writing = ["ours, the write: p50 ms", *(_number(row["write"]) for row in writes)]
        yield _table(header, [searching, writing])
    yield _table(
        ["First query, ms", "with imports and opening", "cold small tenant", "cold large tenant"],
        [
            [f"{name}, {kind}", *map(_number, times.values())]
            for name, system in results.items()
            for kind, times in system["first"].items()
            if times
        ],
    )
    yield _table(
        ["Cost", "ingest s", "passages/s", "disk MB", "memory MB, ingest", "memory MB, search"],
        [
            [name, *map(_number, [*system["ingest"].values(), system["searches"]["memory"]])]
            for name, system in results.items()
        ],
    )


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharex=True), ("dense", "hybrid"), strict=True):
        rows = _rows(results, kind)
        times = {
            name: row["large", "whole"]["p50"] for name, row in rows.items() if "," not in name
        }
        names = sorted(times, key=times.get, reverse=True)
        colours = ["#1f6feb" if name == "ours" else "#9aa4af" for name in names]
        bars = axes.barh(names, [times[name] for name in names], color=colours, log=True)
        axes.bar_label(bars, [_number(times[name]) for name in names], padding=3)
        axes.set(
            title=f"{kind.title()}: large tenant, whole filter", xlabel="median ms (log scale)"
        )
        axes.set_xlim(0.3, 5000)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
