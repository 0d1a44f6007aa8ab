"""Documents that expire, and what a tenant uses."""

from datetime import UTC, datetime, timedelta

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, MappingError, Usage, dates
from tests.fakes import MAPPING, WordEncoder, ids

NOW = datetime.now(UTC)
SOON = NOW + timedelta(hours=1)


@pytest.fixture
def index(open_index):
    index = open_index({"mappings": MAPPING, "settings": {"expiry_field": "until"}})
    ends = {"past": "2020-01-01", "soon": SOON, "seconds": SOON.timestamp(), "never": None}
    ends["millis"] = int(SOON.timestamp() * 1000)
    index.scope("acme").upsert({"_id": key, "text": "x", "until": end} for key, end in ends.items())
    return index


def test_an_expired_document_is_gone_for_every_call(index, monkeypatch, plan):
    scopes = index.scope("acme", ALL_ROLES), index.scope("other", shared=["acme"])
    for expected in (["millis", "never", "seconds", "soon"], ["never"]):
        for scope in scopes:
            assert ids(scope.scan()) == sorted(ids(scope.search("x", plan=plan))) == expected
            assert ids(scope.get(["millis", "never", "past", "seconds", "soon"])) == expected
            assert scope.count() == len(scope.facets("_id")) == len(expected)
        assert scopes[0].update(["past"], unset=["until"]) == scopes[0].delete(["past"]) == 0
        monkeypatch.setattr(dates, "now", lambda: dates.microseconds(SOON) + 10**6)


@pytest.mark.parametrize("chore", ["optimize", "repair"])
def test_upkeep_deletes_what_has_expired(index, chore):
    before = index.usage("acme")
    getattr(index, chore)()
    after = index.usage("acme")
    assert (before.documents, after.documents, after.passages) == (5, 4, 4)
    assert before.bytes - after.bytes == len('{"text":"x","until":"2020-01-01"}') + 64 * 4
    assert index.usage("nobody") == Usage(0, 0, 0)


def test_an_expiry_that_is_no_date_is_refused(index):
    with pytest.raises(DocumentError, match="expiry"):
        index.scope("acme").upsert([{"_id": "a", "text": "x", "until": "12/31/2020"}])
    with pytest.raises(DocumentError, match="expiry"):
        index.scope("acme").update(["never"], set={"until": "soon"})


def test_a_new_expiry_field_is_held_against_the_stored_documents(index):
    acme = index.scope("acme")
    acme.update(["never"], set={"ends": "12/31/2020"})
    with pytest.raises(MappingError, match="'never' of tenant 'acme' does not fit the new setting"):
        index.update_settings({"expiry_field": "ends"})
    assert index.settings["index.expiry_field"] == "until"
    acme.update(["never"], set={"ends": "2020-12-31"})
    index.update_settings({"expiry_field": "ends"})
    assert ids(acme.scan()) == ["millis", "past", "seconds", "soon"]


def test_a_write_is_held_against_an_expiry_field_that_was_set_while_the_model_ran(open_index):
    class Changing(WordEncoder):
        def embed_documents(self, texts):
            if texts == ["offer"]:
                index.update_settings({"expiry_field": "ends"})
            return super().embed_documents(texts)

    index = open_index(models={"words": Changing()})
    with pytest.raises(DocumentError, match="expiry"):
        index.scope("acme").upsert([{"_id": "a", "text": "offer", "ends": "12/31/2020"}])


def test_a_search_follows_a_change_of_the_expiry_field(index):
    acme = index.scope("acme")
    acme.update(["never"], set={"ends": "2020-12-31"})
    assert "past" not in ids(acme.search("x"))
    index.update_settings({"expiry_field": "ends"})
    assert sorted(ids(acme.search("x"))) == ["millis", "past", "seconds", "soon"]


def test_a_mapping_whose_expiry_field_is_refused_changes_nothing(index):
    index.scope("acme").update(["never"], set={"ends": "some day"})
    body = {
        "mappings": {"properties": {"n": {"type": "long"}}},
        "settings": {"expiry_field": "ends"},
    }
    with pytest.raises(MappingError, match="does not fit"):
        index.update_mapping(body)
    assert "n" not in index.mapping["properties"]
