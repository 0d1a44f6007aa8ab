"""A bag holds weighted terms as bytes: the stored form of term counts and sparse vectors."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

# Terms are kept as 64-bit hashes, so no vocabulary is shared between tenants or processes.
ENTRY = np.dtype([("term", "<u8"), ("weight", "<f4")])
TermVector = NDArray[np.void]


def bag(weights: Mapping[str, float]) -> TermVector:
    entries = np.empty(len(weights), ENTRY)
    entries["term"] = np.fromiter(map(xxh3_64_intdigest, map(str.encode, weights)), np.uint64)
    entries["weight"] = np.fromiter(weights.values(), np.float32)
    return entries
