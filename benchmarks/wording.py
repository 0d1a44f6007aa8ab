"""Misspelt words, identifiers, and a tenant of two languages. Folders are in BEIR's layout."""

import argparse
import random
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean
from unicodedata import normalize

from benchmarks import beir
from benchmarks.cached import encoder
from benchmarks.quality import filled, quality, sampled
from semantic_retriever.schema.mapping import DEFAULT_MODEL

_WORD = re.compile(r"(?<!\S)(?:[a-z]{6,14}|[가-힣]{3,6})(?=[.,]?\s)")
_IDENTIFIER = re.compile(r"(?<!\S)(?=\S*[\d_])[A-Za-z][\w-]{4,30}[A-Za-z\d](?!\S)", re.A)
_VOWELS = [chr(code) for code in range(0x1161, 0x1176)]


def unique(texts, pattern, most):
    """Questions of one word each, which only one document has."""
    holders = defaultdict(set)
    for key, text in texts.items():
        for word in pattern.findall(text):
            holders[word].add(key)
    folded = [text.casefold() for text in texts.values()]
    words = sampled(sorted(word for word, keys in holders.items() if len(keys) == 1), 5 * most)
    words = [word for word in words if sum(word.casefold() in text for text in folded) == 1]
    return [{"query": word, "ids": list(holders[word])} for word in words[:most]]


def misspelt(word):
    """Less an inner letter, or in Korean with another vowel in its first two syllables."""
    chance, letters = random.Random(word), list(normalize("NFD", word))
    if word.isascii():
        del letters[chance.randrange(1, len(letters) - 1)]
    else:
        at = chance.choice([at for at, letter in enumerate(letters) if letter in _VOWELS][:2])
        letters[at] = chance.choice([vowel for vowel in _VOWELS if vowel != letters[at]])
    return normalize("NFC", "".join(letters))


def words(model, folders):
    print("| Collection | Words first | Misspelt | Uncorrected | Identifiers kept at 0.5 |")
    print("|---|--:|--:|--:|--:|")
    for folder in folders:
        with filled(model, texts := beir.corpus(folder)) as scope:
            clean, codes = unique(texts, _WORD, 200), unique(texts, _IDENTIFIER, 200)
            typed = [it | {"query": misspelt(it["query"])} for it in clean]
            runs = [(clean, True), (typed, True), (typed, False)]
            row = [quality(scope, own, mode="hybrid", typos=typos).top_1 for own, typos in runs]
            found = [(scope.search(it["query"], min_relevance=0.5), it["ids"]) for it in codes]
            kept = sum(any(hit.id in ids for hit in hits) for hits, ids in found)
        cells = " | ".join(f"{value:.3f}" for value in row)
        print(f"| {folder.name} | {cells} | {kept} of {len(codes)} |", flush=True)


def bilingual(model, folders):
    """The two share their ids. Every other document is of each, and questions are the first's."""
    own, other = map(beir.corpus, folders)
    foreign = set(sorted(own)[::2])
    texts = {key: (other if key in foreign else own)[key] for key in own}
    questions = beir.questions(folders[0])
    print("| The answer is first | semantic | hybrid |\n|---|--:|--:|")
    with filled(model, texts) as scope:
        for name, across in (("In the other language", True), ("In the same language", False)):
            asked = [it for it in questions if mean(map(foreign.__contains__, it["ids"])) == across]
            row = [quality(scope, asked, mode=mode).top_1 for mode in ("semantic", "hybrid")]
            print(f"| {name} |", " | ".join(f"{value:.3f}" for value in row), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=(kinds := {"words": words, "bilingual": bilingual}))
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", help="a folder that keeps embeddings between runs")
    options = parser.parse_args()
    kinds[options.kind](encoder(options.model, options.cache), options.folders)


if __name__ == "__main__":
    main()
