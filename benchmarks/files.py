"""How fast files are read, and how time and memory grow with their size.

    python benchmarks/files.py [--released FOLDER] [MORE FILES OR FOLDERS]

FOLDER is a checkout of version 0.1, whose readers need pypdf, mammoth and markdownify. Each figure
is the CPU time of a process of its own, without imports, storing and embedding.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.files.samples import pdf, word, words, workbook  # noqa: E402

READERS = {
    "now": "from semantic_retriever import read_files as read",
    "0.1": """
from semantic_retriever.cli import files, layout, reading
from semantic_retriever.schema.mapping import DEFAULT_MAPPING
def read(path):
    return reading.Reader(layout.Layout(DEFAULT_MAPPING, None, None)).read(files.find_files(path))
""",
}
MEASURE = """
import json, sys, time, psutil, threading
list(read(sys.argv[2]))
process = psutil.Process()
before = peak = process.memory_info().rss
def watch():
    global peak
    while True:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
threading.Thread(target=watch, daemon=True).start()
start = time.thread_time()
count = sum(1 for _ in read(sys.argv[1]))
print(json.dumps([count, time.thread_time() - start, (peak - before) / 2**20]))
"""
VOCABULARY = ["the", "refund", "of", "a", "parcel", "takes", "30", "days", "after", "delivery"]


def make(path: Path, pages: int) -> None:
    """A page is 40 lines of 12 words, or as many rows."""
    chance = random.Random(0)
    lines = [" ".join(chance.choices(VOCABULARY, k=12)) for _ in range(40 * pages)]
    rows = [["note", "price"], *([line, number / 4] for number, line in enumerate(lines))]
    if path.suffix == ".pdf":
        pdf(path, *("\n".join(lines[at : at + 40]) for at in range(0, len(lines), 40)))
    elif path.suffix == ".docx":
        word(*map(words, lines)).save(path)
    elif path.suffix == ".xlsx":
        workbook(Sheet=rows).save(path)
    elif path.suffix == ".csv":
        path.write_text("".join(f"{note},{price}\n" for note, price in rows))
    else:
        path.write_text("".join(f"<p>{line}</p>" for line in lines))


def measured(version: str, checkout: Path, path: Path, warm_up: Path) -> list[float]:
    command = [sys.executable, "-c", READERS[version] + MEASURE, path, warm_up]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, capture_output=True, cwd=checkout, env=environment, check=True)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--released", type=Path)
    parser.add_argument("more", nargs="*", type=Path)
    options = parser.parse_args()
    versions = {"now": ROOT} | ({"0.1": options.released} if options.released else {})
    print("| File | Version | Pages a second | Time, 10 times the size | MB | MB, 10 times |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("pdf", "docx", "html", "xlsx", "csv"):
            paths = [Path(folder, f"{pages}.{kind}") for pages in (1, 100, 1000)]
            for path in paths:
                make(path, int(path.stem))
            for version, checkout in versions.items():
                usual, large = (measured(version, checkout, path, paths[0]) for path in paths[1:])
                figures = f"{100 / usual[1]:,.0f} | {large[1] / usual[1]:.1f}×"
                print(f"| {kind} | {version} | {figures} | {usual[2]:.0f} | {large[2]:.0f} |")
        for path in options.more:
            for version, checkout in versions.items():
                count, seconds, _ = measured(
                    version, checkout, path.resolve(), Path(folder, "1.pdf")
                )
                print(f"| {path.name} | {version} | {count / seconds:,.0f} | | | |")


if __name__ == "__main__":
    main()
