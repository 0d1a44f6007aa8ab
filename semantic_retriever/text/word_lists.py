"""The short word lists of `wordfreq`, read without importing it.

That package takes 66 MB, so the slim distribution carries only these lists, in a folder here.
"""

import gzip
from importlib.util import find_spec
from pathlib import Path

import msgpack


def words_by_frequency(language: str) -> list[list[str]]:
    """The list at place n has the words whose share of the language is 10 ** (-n / 100)."""
    folder = Path(__file__).with_name("wordfreq")
    if not folder.is_dir() and (package := find_spec("wordfreq")):
        folder = Path(str(package.origin)).with_name("data")
    packed = gzip.decompress((folder / f"small_{language}.msgpack.gz").read_bytes())
    return list(msgpack.unpackb(packed)[1:])  # The first item is a header.
