"""Filters and options off the usual path, against a plain search: python -m benchmarks.unusual

The tenant has 20,000 documents. Each row opens the index anew, and no argument is used twice.
"""

import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.large import BATCH, MAPPING
from benchmarks.speed.meters import timed
from benchmarks.speed.workload import Shape, Workload, create
from semantic_retriever import SemanticIndex

SIZE, CALLS = 20_000, 8


def documents(workload):
    for start in range(0, SIZE, BATCH):
        for n, text in enumerate(workload.batch(np.arange(start, start + BATCH)).texts, start):
            path = f"{n % 50}/{n}" + "x" * (300 if n % 2000 == 0 else 0)
            yield {"_id": n, "text": text, "kind": n % 3, "path": path}


def cases(common, rare):
    """From the number of a call to its options. `common` words are in most documents."""
    return {
        "A plain search": lambda n: {},
        "`term` on the text, a rare word": lambda n: {"filter": {"term": {"text": rare[n]}}},
        "`term` on the text, a common word": lambda n: {"filter": {"term": {"text": common[n]}}},
        "`$match` on a key that nobody has": lambda n: {"filter": {f"k{n}": {"$match": "a"}}},
        "`$elemMatch` on such a key": lambda n: {"filter": {f"k{n}": {"$elemMatch": {"a": 1}}}},
        "A phrase of common words": lambda n: {
            "filter": {"match_phrase": {"text": f"{common[n]} {common[n + 1]}"}}
        },
        "`$iwildcard` on the text": lambda n: {"filter": {"text": {"$iwildcard": f"*{rare[n]}*"}}},
        "`group_by`, with fewer values than k": lambda n: {"group_by": "kind"},
        "`$prefix`, with a few long values": lambda n: {"filter": {"path": {"$prefix": f"{n}/"}}},
        "`group_by` on that key": lambda n: {"group_by": "path"},
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        create(folder := Path(scratch), SIZE, Shape())
        workload = Workload(folder, Shape())
        opened = partial(SemanticIndex, folder / "index", models={"ready": workload}, chroma=False)
        with opened(MAPPING) as index:
            index.upsert(documents(workload))
        words, counts = np.unique(" ".join(workload.texts(range(500))).split(), return_counts=True)
        words = words[counts.argsort()].tolist()
        texts = [query.text for query in islice(workload.queries("large", "tenant", 0), 2 * CALLS)]
        print("| ms | First call | Later calls |\n|---|--:|--:|")
        for name, options in cases(words[::-1], words).items():
            with opened() as index:
                search = index.scope().search
                for text in texts[CALLS:]:
                    search(text)
                first, *later = [
                    timed(partial(search, texts[n], **options(n)))[0] for n in range(CALLS)
                ]
            print(f"| {name} | {first:.1f} | {median(later):.1f} |", flush=True)


if __name__ == "__main__":
    main()
