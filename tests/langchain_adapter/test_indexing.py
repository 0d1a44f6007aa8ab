"""LangChain's indexing API, with one record manager per tenant."""

import pytest
from langchain_core.documents import Document
from langchain_core.indexing import InMemoryRecordManager, aindex
from langchain_core.indexing import index as sync

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import ALL_ROLES, read_files

OPTIONS = {"cleanup": "incremental", "source_id_key": "source", "key_encoder": "sha256"}


def faq(text):
    return [Document(text, metadata={"source": "faq.md"})]


def texts(store):
    return [record.source["text"] for record in store.scope.scan()]


async def test_tenants_that_share_a_source_name_keep_their_own_documents(index):
    acme, globex = (SemanticFieldStore(index.scope(tenant)) for tenant in ("acme", "globex"))
    acme_records, globex_records = InMemoryRecordManager("acme"), InMemoryRecordManager("globex")
    assert sync(faq("old"), acme_records, acme, **OPTIONS)["num_added"] == 1
    assert (await aindex(faq("old"), globex_records, globex, **OPTIONS))["num_added"] == 1
    assert sync(faq("old"), acme_records, acme, **OPTIONS)["num_skipped"] == 1
    assert (await aindex(faq("new"), acme_records, acme, **OPTIONS))["num_deleted"] == 1
    assert (texts(acme), texts(globex)) == (["new"], ["old"])


def test_cleanup_goes_on_when_a_document_is_already_gone(index):
    store, records = SemanticFieldStore(index.scope("acme")), InMemoryRecordManager("acme")
    sync(faq("old"), records, store, **OPTIONS)
    store.scope.clear()
    assert sync(faq("new"), records, store, **OPTIONS | {"cleanup": "full"})["num_deleted"] == 1
    assert texts(store) == ["new"]


def test_a_key_encoder_keeps_the_callers_ids(index):
    store, records = SemanticFieldStore(index.scope("acme")), InMemoryRecordManager("acme")
    sync([Document("text", id="mine")], records, store, key_encoder=lambda document: document.id)
    assert store.get_by_ids(["mine"]) == [Document("text", id="mine")]


def test_a_shared_tenants_documents_are_neither_checked_against_nor_cleaned_up(index):
    centre, records = SemanticFieldStore(index.scope("help")), InMemoryRecordManager("acme")
    centre.add_texts(["# A\nant\n# B\nbee"], ids=["faq.md"])
    store = SemanticFieldStore(index.scope("acme", shared=["help"]))
    options = OPTIONS | {"cleanup": "full", "key_encoder": lambda _: "faq.md"}
    assert sync(faq("# B\nbee"), records, store, **options)["num_added"] == 1
    assert sync([], records, store, **options)["num_deleted"] == 1
    assert texts(store) == texts(centre) == ["# A\nant\n# B\nbee"]


@pytest.mark.parametrize("digest", ["sha1", "sha256", "sha512", "blake2b", None])
@pytest.mark.filterwarnings("ignore:Using SHA-1")
def test_a_document_named_after_its_content_keeps_its_roles_when_edited(index, digest):
    store = SemanticFieldStore(index.scope("acme", ALL_ROLES))
    records = InMemoryRecordManager("acme")

    def write(text):
        if digest:
            return sync(faq(text), records, store, **OPTIONS | {"key_encoder": digest})
        return store.sync(faq(text), filter={"source": "faq.md"})

    write("old")
    store.update(filter={"source": "faq.md"}, set={"allowed_roles": ["hr"]})
    write("new")
    assert (texts(store), index.scope("acme").count()) == (["new"], 0)


@pytest.mark.parametrize("door", ["ingest", "upsert"])
def test_such_a_document_keeps_its_roles_after_an_export(index, open_index, tmp_path, door):
    store = SemanticFieldStore(index.scope("acme", ALL_ROLES))
    store.sync(faq("old"), filter={"source": "faq.md"})
    store.update(filter={"source": "faq.md"}, set={"allowed_roles": ["hr"]})
    index.export(tmp_path / "all.jsonl")
    other = open_index(path=tmp_path / "other")
    getattr(other, door)(read_files(tmp_path / "all.jsonl"))
    store = SemanticFieldStore(other.scope("acme", ALL_ROLES))
    store.sync(faq("new"), filter={"source": "faq.md"})
    assert (texts(store), other.scope("acme").count()) == (["new"], 0)
