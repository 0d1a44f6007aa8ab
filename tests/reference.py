"""The filter language, written out naively and apart from the product, for tests to compare."""

import operator
import re
from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st

COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def entries(node, parts):
    if not parts:
        return [node]
    if isinstance(node, list):
        return [entry for item in node for entry in entries(item, parts)]
    if isinstance(node, dict) and parts[0] in node:
        return entries(node[parts[0]], parts[1:])
    return []


def flat(values):
    return [leaf for one in values for leaf in (flat(one) if isinstance(one, list) else [one])]


def is_number(value):
    return type(value) in (int, float)


def equal(value, operand):
    return value == operand and (
        type(value) is type(operand) or is_number(value) == is_number(operand)
    )


def moment(text):
    if re.match(r"\d{4}-\d\d-\d\d(T|$)", text):
        parsed = datetime.fromisoformat(text)
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    return None


def in_range(value, name, bound):
    if isinstance(value, str) and isinstance(bound, str):
        if moment(value) and moment(bound):
            whole_day = len(bound) == 10 and name in ("$lte", "$gt")
            extra = timedelta(days=1, microseconds=-1) if whole_day else timedelta()
            value, bound = moment(value), moment(bound) + extra
        return COMPARE[name](value, bound)
    return is_number(value) and is_number(bound) and COMPARE[name](value, bound)


def holds(found, name, operand):
    values = flat(found)
    match name:
        case "$eq" | "$contains":
            return any(equal(value, operand) for value in values)
        case "$ne":
            return not holds(found, "$eq", operand)
        case "$in":
            return any(holds(found, "$eq", one) for one in operand)
        case "$nin":
            return not holds(found, "$in", operand)
        case "$all":
            return all(holds(found, "$eq", one) for one in operand)
        case "$exists":
            return bool(found) == operand
        case "$prefix":
            return any(isinstance(value, str) and value.startswith(operand) for value in values)
        case "$not":
            return not all(holds(found, *test) for test in operand.items())
    return any(in_range(value, name, operand) for value in values)


def passes(filter, source):
    def entry(key, value):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(passes(part, source) for part in value)
        if key == "$not":
            return not passes(value, source)
        tests = value if isinstance(value, dict) else {"$eq": value}
        return all(holds(entries(source, key.split(".")), *test) for test in tests.items())

    return all(entry(key, value) for key, value in filter.items())


ordered = st.sampled_from(
    [
        *(0, 1, 1.0, 1.5, -2, 0.1 + 0.2, 0.3, 2**53, 2**53 + 1, 2**70, 1e300, 1e-60),
        *("", "a", "ab", "B", "환불", "x" * 100, "1", "True", "2024-08", "2024-08-15"),
        *("2024-08-15T00:00:01", "2024-08-15T23:30:00-02:00", "2024-08-16T01:30:00Z"),
    ]
)
scalars = ordered | st.sampled_from([True, False, None])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"c": inner}),
    max_leaves=4,
)
metadata = st.dictionaries(st.sampled_from("ab"), values)
_tests = st.one_of(
    st.dictionaries(st.sampled_from(["$eq", "$ne", "$contains"]), scalars, min_size=1, max_size=1),
    st.dictionaries(st.sampled_from(sorted(COMPARE)), ordered, min_size=1, max_size=2),
    st.dictionaries(
        st.sampled_from(["$in", "$nin", "$all"]),
        st.lists(scalars, max_size=3),
        min_size=1,
        max_size=1,
    ),
    st.fixed_dictionaries({"$exists": st.booleans()}),
    st.fixed_dictionaries({"$prefix": st.sampled_from(["", "a", "2024"])}),
)
filters = st.recursive(
    st.dictionaries(
        st.sampled_from(["a", "b", "a.c"]),
        scalars | _tests | st.fixed_dictionaries({"$not": _tests}),
        min_size=1,
        max_size=2,
    ),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, max_size=3), min_size=1)
    ),
    max_leaves=4,
)
