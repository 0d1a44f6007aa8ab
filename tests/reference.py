"""The filter language, written out naively and apart from the product, for tests to compare."""

import operator
import re
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from hypothesis import strategies as st

COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
CLAUSES = {
    *("bool", "term", "terms", "range", "exists", "ids", "prefix", "wildcard"),
    *("match", "match_phrase", "nested", "match_all", "match_none"),
}
#: The first instant that a bound stands for, and the first after it.
DATE_SPANS = {
    "2024-08-15": ("2024-08-15", "2024-08-16"),
    "2024-07-20||+1M/M": ("2024-08-01", "2024-09-01"),
    "2024-08-15T00:00:01": ("2024-08-15T00:00:01", "2024-08-15T00:00:02"),
}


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


def in_range(value, name, bound):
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
        return value[:1].isdigit() and COMPARE[name](value, bound)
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
            return any(holds(found, "$eq", value) for value in operand)
        case "$nin":
            return not holds(found, "$in", operand)
        case "$all":
            return all(holds(found, "$eq", value) for value in operand)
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
    return any(in_range(value, name, operand) for value in values)


def clause_holds(clause, source):
    """OpenSearch's clauses, on undeclared fields and the text field `text`."""
    ((name, body),) = clause.items()
    match name:
        case "match_all" | "match_none":
            return name == "match_all"
        case "bool":
            must, filter, should, must_not = (
                [clause_holds(inner, source) for inner in flat([body.get(occurrence, [])])]
                for occurrence in ("must", "filter", "should", "must_not")
            )
            asked = body.get("minimum_should_match", 0)
            needed = len(should) + asked if asked < 0 else asked
            needed = max(needed, bool(should and not must + filter))
            return all(must + filter) and not any(must_not) and sum(should) >= needed
        case "ids":
            return source.get("_id") in body["values"]
        case "exists":
            return any(v is not None for v in flat(entries(source, body["field"].split("."))))
        case "nested":
            items = [item for item in flat(entries(source, [body["path"]])) if item is not None]
            return any(clause_holds(body["query"], {body["path"]: item}) for item in items)
    ((path, given),) = body.items()
    values = flat(entries(source, path.removesuffix(".keyword").split(".")))
    strings = [value for value in values if isinstance(value, str)]
    match name:
        case "term" | "terms":
            return any(spelled(value) & spelled(term) for value in values for term in flat([given]))
        case "prefix" | "wildcard":
            pattern = given + "*" * (name == "prefix")
            return any(fnmatchcase(string, pattern) for string in strings)
        case "match":
            combine = all if given["operator"] == "and" else any
            return combine(word in " ".join(strings).split() for word in given["query"].split())
        case "match_phrase":
            return any(given in " ".join(string.split()) for string in strings)
    return any(all(within(value, *bound) for bound in given.items()) for value in values)


def spelled(value):
    """The forms in which OpenSearch would take a value for the same term."""
    if isinstance(value, bool | str):
        return {str(value).lower() if isinstance(value, bool) else value}
    return {value, str(value)} if is_number(value) else set()


def within(value, name, bound):
    if not isinstance(bound, str):
        return is_number(value) and COMPARE[f"${name}"](value, bound)
    when = isinstance(value, str) and (moment(value) or month(value))
    first, following = map(moment, DATE_SPANS[bound])
    limit = following if name in ("gt", "lte") else first
    return bool(when) and (when >= limit) == (name in ("gt", "gte"))


def passes(filter, source):
    if len(filter) == 1 and filter.keys() <= CLAUSES:
        return clause_holds(filter, source)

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


def _clause(name, paths, bodies):
    return st.builds(lambda path, body: {name: {path: body}}, st.sampled_from(paths), bodies)


_PATHS = ["a", "b", "a.c", "n"]
_terms = st.sampled_from([0, 1, "1", 1.5, "a", "ab", "B", "", True, "true", "y" * 300])
_limits = st.sampled_from([0, 1, 1.5, 2, *DATE_SPANS])
_ranges = st.dictionaries(st.sampled_from(["gt", "gte", "lt", "lte"]), _limits, min_size=1)
_words = st.lists(st.sampled_from(["red", "fox", "owl"]), min_size=1, max_size=3).map(" ".join)
_matches = st.fixed_dictionaries({"query": _words, "operator": st.sampled_from(["and", "or"])})
clauses = st.recursive(
    st.one_of(
        _clause("term", _PATHS, _terms),
        _clause("term", ["a.keyword"], st.sampled_from(["a", "B"])),
        _clause("terms", _PATHS, st.lists(_terms, max_size=3)),
        _clause("range", _PATHS, _ranges),
        _clause("exists", ["field"], st.sampled_from(_PATHS)),
        _clause("ids", ["values"], st.lists(st.sampled_from("abcdefgh"), max_size=4)),
        _clause("prefix", _PATHS, st.sampled_from(["", "a", "2024"])),
        _clause("wildcard", _PATHS, st.sampled_from(["*", "?", "a*", "*08*"])),
        _clause("match", ["text"], _matches),
        _clause("match_phrase", ["text"], _words),
        st.sampled_from([{"match_all": {}}, {"match_none": {}}]),
    ),
    lambda inner: (
        st.builds(lambda query: {"nested": {"path": "a", "query": query}}, inner)
        | st.fixed_dictionaries(
            {},
            optional={
                **dict.fromkeys(
                    ["must", "filter", "must_not"], inner | st.lists(inner, max_size=1)
                ),
                "should": st.lists(inner, max_size=4),
                "minimum_should_match": st.integers(-2, 3),
            },
        ).map(lambda body: {"bool": body})
        | st.lists(inner, min_size=3, max_size=4).map(
            lambda should: {"bool": {"should": should, "minimum_should_match": 2}}
        )
    ),
    max_leaves=6,
)
