"""Reading a test collection in BEIR's layout."""

import csv
import gzip
import json
from pathlib import Path


def _lines(folder, name):
    plain = Path(folder, f"{name}.jsonl")
    with plain.open("rb") if plain.exists() else gzip.open(f"{plain}.gz") as file:
        return [json.loads(line) for line in file if line.strip()]


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def corpus(folder):
    rows = _lines(folder, "corpus")
    return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows}


def texts(folder, name):
    return {row["_id"]: row["text"] for row in _lines(folder, name)}


def questions(folder, key="text"):
    """As `Scope.evaluate` takes them."""
    qrels = judgments(folder)
    rows = (row for row in _lines(folder, "queries") if row["_id"] in qrels)
    return [{"query": row[key], "ids": qrels[row["_id"]]} for row in rows]


def judgments(folder):
    flat = Path(folder, "qrels.tsv")
    qrels = {}
    for row in table(flat if flat.exists() else Path(folder, "qrels", "test.tsv")):
        qrels.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
    return qrels
