"""The stored form of a sparse vector."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

#: A token's 64-bit hash and its weight.
ENTRY = np.dtype([("term", "<u8"), ("weight", "<f4")])
TermVector = NDArray[np.void]


def term_vector(weights: Mapping[str, float]) -> TermVector:
    entries = np.empty(len(weights), ENTRY)
    entries["term"] = np.fromiter(map(xxh3_64_intdigest, map(str.encode, weights)), np.uint64)
    entries["weight"] = np.fromiter(weights.values(), np.float32)
    return entries
