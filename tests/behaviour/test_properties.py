from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semantic_retriever import ALL_ROLES
from tests import reference
from tests.fakes import PARAGRAPHS, field, ids

texts = st.lists(st.sampled_from(["red ", "fox ", "owl ", "환불은 ", "\n\n"]), min_size=1).map(
    "".join
)


def test_both_plans_agree_with_the_reference_filter(index):
    tenants = map(str, count())

    @settings(max_examples=25)
    @given(
        st.lists(reference.metadata, min_size=8, max_size=16),
        st.lists(reference.filters, min_size=4),
    )
    def agree(sources, filters):
        scope = index.scope(next(tenants))
        documents = {f"{n:02}": source for n, source in enumerate(sources)}
        scope.upsert(
            {"_id": key, "text": f"w{key} t{scope.tenant}", **source}
            for key, source in documents.items()
        )
        index.optimize()
        for filter in filters:
            if reference.refusable(filter, sources):
                continue
            expected = [
                key for key, source in documents.items() if reference.passes(filter, source)
            ]
            assert ids(scope.scan(filter)) == expected
            for plan in ("exact", "chroma"):
                explained = scope.explain("w", 20, filter=filter, plan=plan)
                assert sorted(ids(explained.hits)) == expected
                # Had the `where` dropped a match, the exact plan would have had to step in.
                assert set(explained.plans.values()) <= {plan}

    agree()


def test_a_scope_is_the_whole_world(open_index):
    """A tenant that holds only the visible documents gives the same hits and scores."""
    index, tenants = open_index(field(chunking=PARAGRAPHS)), map(str, count())
    access = st.sampled_from(
        [{}, {"allowed_roles": "mine"}, {"allowed_roles": "x"}, {"draft": True}]
    )

    @settings(max_examples=8)
    @given(st.lists(st.tuples(texts, access), min_size=5, max_size=20), texts.filter(str.strip))
    def agree(drawn, query):
        # Enough passages that the dense statistics come from a sample.
        drawn = drawn + [(f"w{n} red\n\nw{n}\n\nfox w{n}", drawn[n % 5][1]) for n in range(90)]
        documents = [{"_id": str(n), "text": text, **more} for n, (text, more) in enumerate(drawn)]
        crowded, alone = next(tenants), index.scope(next(tenants), ALL_ROLES)
        index.scope(crowded, ALL_ROLES).upsert(documents)
        scope = index.scope(crowded, ["mine"], filter={"draft": {"$ne": True}})
        alone.upsert(reversed(list(scope.scan())))
        for options in [{"mode": "keyword"}, {"mode": "semantic"}, {}, {"fusion": "rrf"}]:
            for unit in ("document", "passage"):
                hits, expected = (s.search(query, unit=unit, **options) for s in (scope, alone))
                assert [(h.id, h.start) for h in hits] == [(h.id, h.start) for h in expected]
                assert [h.score for h in hits] == pytest.approx([h.score for h in expected])

    agree()
