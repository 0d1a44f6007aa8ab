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
    return [
        leaf for value in values for leaf in (flat(value) if isinstance(value, list) else [value])
    ]


def is_number(value):
    return type(value) in (int, float)


def equal(value, operand):
    return value == operand and (
        type(value) is type(operand) or is_number(value) == is_number(operand)
    )


def moment(text):
    found = re.fullmatch(r"(\d{4})[-/.](\d+)[-/.](\d+)(T.*)?", text)
    if not found:
        return None
    parsed = datetime.fromisoformat(f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{found[4] or ''}")
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def month(text):
    return moment(f"{text}-01") if re.fullmatch(r"\d{4}-\d\d", text) else None


def is_date(value):
    return isinstance(value, str) and moment(value) is not None


def in_range(value, name, bound, values):
    if not (isinstance(value, str) and isinstance(bound, str)):
        return is_number(value) and is_number(bound) and COMPARE[name](value, bound)
    if moment(bound):
        whole_day = "T" not in bound and name in ("$lte", "$gt")
        extra = timedelta(days=1, microseconds=-1) if whole_day else timedelta()
        when = moment(value) or month(value)
        return when is not None and COMPARE[name](when, moment(bound) + extra)
    if month(bound):
        if moment(value):
            return (moment(value) >= month(bound)) == (name in ("$gt", "$gte"))
        return value[:1].isdigit() and not any(map(is_date, values)) and COMPARE[name](value, bound)
    return COMPARE[name](value, bound)


def refusable(filter, sources, prefix=()):
    """Whether the filter has a text bound that is no date, on a path where a source has one."""
    if isinstance(filter, list):
        return any(refusable(part, sources, prefix) for part in filter)
    for key, value in filter.items() if isinstance(filter, dict) else ():
        if key in COMPARE and isinstance(value, str) and not (moment(value) or month(value)):
            if any(is_date(found) for source in sources for found in flat(entries(source, prefix))):
                return True
        elif refusable(value, sources, prefix if key[0] == "$" else (*prefix, *key.split("."))):
            return True
    return False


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
        case "$elemMatch" if all(key in COMPARE or key == "$ne" for key in operand):
            return any(all(holds([value], *test) for test in operand.items()) for value in values)
        case "$elemMatch":
            return any(passes(operand, value) for value in values)
    return any(in_range(value, name, operand, values) for value in values)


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
        *("2024/8/15", "2024.09.01", "2024-09", "unknown", "y" * 300),
    ]
)
scalars = ordered | st.sampled_from([True, False, None])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"c": inner}),
    max_leaves=4,
)
metadata = st.dictionaries(st.sampled_from("ab"), values)
_bounds = st.dictionaries(st.sampled_from(sorted(COMPARE)), ordered, min_size=1, max_size=2)
_of_an_element = _bounds | st.fixed_dictionaries({"$ne": scalars})
_tests = st.one_of(
    st.fixed_dictionaries({"$elemMatch": _of_an_element}),
    st.fixed_dictionaries({"$elemMatch": st.fixed_dictionaries({"c": scalars | _of_an_element})}),
    st.dictionaries(st.sampled_from(["$eq", "$ne", "$contains"]), scalars, min_size=1, max_size=1),
    _bounds,
    st.dictionaries(
        st.sampled_from(["$in", "$nin", "$all"]),
        st.lists(scalars, max_size=3),
        min_size=1,
        max_size=1,
    ),
    st.fixed_dictionaries({"$exists": st.booleans()}),
    st.fixed_dictionaries({"$prefix": st.sampled_from(["", "a", "2024", "y"])}),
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
