"""Results as Markdown tables and a chart.

The results are `{title: {row: {column: samples}}}`. A sample is a number, a text, or a list of
p50, p99 and perhaps recall. Of several samples the median is shown.
"""

from statistics import geometric_mean, median

from benchmarks.speed.reads import WARM


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _cell(samples):
    match samples:
        case []:
            return ""
        case [str(text), *_]:
            return text
        case [[*_], *_]:
            p50, p99, *recall = map(median, zip(*samples, strict=True))
            return f"{_number(p50)} / {_number(p99)}" + "".join(f" ({r:.3f})" for r in recall)
    return _number(median(samples))


def _table(title, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns], ["---", *["--:"] * len(columns)]]
    for name, row in rows.items():
        lines.append([name, *(_cell(row.get(column, [])) for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _p50(samples):
    return median(sample[0] for sample in samples)


def _ratios(rows):
    means = {name: geometric_mean(map(_p50, row.values())) for name, row in rows.items()}
    ours = {name: mean for name, mean in means.items() if name.startswith("ours")}
    peers = {name: mean for name, mean in means.items() if name not in ours}
    return {
        name: {"ms": [mean]} | {f"÷ {peer}": [mean / other] for peer, other in peers.items()}
        for name, mean in ours.items()
    }


def tables(results):
    kinds = {title: kind for kind, title in WARM.items()}
    for title, rows in results.items():
        yield _table(title, rows)
        if title in kinds and (ratios := _ratios(rows)):
            yield _table(f"Warm {kinds[title]}: geometric mean of p50", ratios)


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(1, 2, sharex=True), WARM.items(), strict=True):
        times = {
            name: geometric_mean(map(_p50, row.values()))
            for name, row in results[title].items()
            if "," not in name
        }
        names = sorted(times, key=times.get, reverse=True)
        colours = ["#1f6feb" if name == "ours" else "#9aa4af" for name in names]
        bars = axes.barh(names, [times[name] for name in names], color=colours, log=True)
        axes.bar_label(bars, [_number(times[name]) for name in names], padding=3)
        axes.set(title=f"Warm {kind} search", xlabel="ms, geometric mean of four cases (log scale)")
        axes.set_xlim(0.1, 2000)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
