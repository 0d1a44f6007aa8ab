"""A hit that is added again never takes the place of its document."""

import copy
import json
import pickle
from functools import partial

import pytest
from langchain_core.documents import Document

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import DocumentError, ScopeError
from tests.fakes import PARAGRAPHS, field

TEXT = "red fox\n\nblue whale\n\ngrey owl"


@pytest.fixture
def index(open_index):
    mapping = field(chunking=PARAGRAPHS)
    mapping["properties"] |= {"title": {"type": "text"}}
    return open_index(mapping)


@pytest.fixture
def store(index):
    store = SemanticFieldStore(index.scope("acme"))
    store.add_texts([TEXT, "green frog"], [{"title": "animals"}, {}], ids=["zoo", "pond"])
    return store


def best(store, query, **options):
    return store.similarity_search(query, k=1, mode="keyword", **options)[0]


def text(store, document_id="zoo"):
    return store.get_by_ids([document_id])[0].page_content


async def test_every_way_of_adding_refuses_before_anything_is_stored(store):
    hit, retriever = copy.deepcopy(best(store, "whale")), store.as_retriever()
    hit.metadata["reviewed"] = True
    documents = [Document("new", id="new"), hit]
    texts, metadatas, ids = ["new", hit.page_content], [{}, hit.metadata], ["new", "zoo"]
    for add in (store.add_documents, retriever.add_documents):
        with pytest.raises(DocumentError, match=r"'zoo'.*get_by_ids.*store\.update"):
            add(documents)
    with pytest.raises(DocumentError, match="passage"):
        store.add_texts(texts, metadatas, ids=ids)
    for call in (
        store.aadd_documents(documents),
        store.aadd_texts(texts, metadatas, ids=ids),
        retriever.aadd_documents(documents),
        SemanticFieldStore.afrom_documents(documents, scope=store.scope),
    ):
        with pytest.raises(DocumentError, match="passage"):
            await call
    assert (text(store), store.scope.count()) == (TEXT, 2)


def test_a_source_that_has_lost_a_section_is_stored(store):
    for shortened in (TEXT[: TEXT.index("grey")], "red fox"):
        store.add_documents([Document(shortened, id="zoo")])
        assert text(store) == shortened


def test_the_opening_that_stands_in_for_a_title_is_refused(store):
    store.add_texts(["word " * 1000], [{"title": "lexicon"}], ids=["long"])
    opening = best(store, "lexicon")
    assert len(opening.page_content) == 2000
    with pytest.raises(DocumentError, match="passage"):
        store.add_documents([opening])


def test_a_passage_whose_text_was_edited_is_refused(store):
    call = {"type": "tool_call", "name": "search_documents", "id": "1", "args": {"query": "whale"}}
    for hit in (
        best(store, "whale"),
        store.as_tool().invoke(call).artifact[0],
        copy.deepcopy(best(store, "whale", offsets=True)),
    ):
        hit.page_content = hit.page_content.upper()
        with pytest.raises(DocumentError, match="passage"):
            store.add_documents([hit])
    assert text(store) == TEXT


def test_a_hit_that_is_its_whole_document_may_be_changed(store):
    hit = best(store, "frog", offsets=True)
    hit.metadata["reviewed"] = True
    hit.page_content += " sings"
    store.add_documents([hit])
    expected = Document("green frog sings", id="pond", metadata={"reviewed": True})
    assert store.get_by_ids(["pond"]) == [expected]


def test_a_title_that_equals_the_content_survives(store):
    document = Document("newt", id="newt", metadata={"title": "newt"})
    store.add_documents([document])
    store.add_documents([best(store, "newt", fields=["title"])])
    assert store.get_by_ids(["newt"]) == [document]


def test_a_document_may_be_shortened_on_purpose(store):
    passage = best(store, "fox")
    store.add_documents([passage], ids=["copy"])
    assert text(store, "copy") == passage.page_content
    store.add_texts([TEXT[:-4]], ids=["zoo"])
    (whole,) = store.get_by_ids(["zoo"])
    assert whole.page_content == TEXT[:-4]
    whole.page_content = passage.page_content
    store.add_documents([whole])
    assert text(store) == passage.page_content


def test_a_hit_with_its_context_is_refused_and_a_sync_takes_a_shortened_source(store):
    store.add_texts([f"{TEXT}\n\nwhite hare"], ids=["zoo"])
    wide = best(store, "fox", context=1)
    for write in (store.add_documents, partial(store.sync, filter={})):
        with pytest.raises(DocumentError, match="passage"):
            write([wide])
    assert store.scope.count() == 2
    store.sync([Document(wide.page_content, id="zoo")], filter={})
    assert text(store) == "red fox\n\nblue whale\n\n"


COPIES = [
    copy.deepcopy,
    lambda document: pickle.loads(pickle.dumps(document)),
    lambda document: Document(**json.loads(document.model_dump_json())),
    lambda document: Document("edited", id=document.id, metadata=dict(document.metadata)),
]


@pytest.mark.parametrize("copied", COPIES)
def test_a_passage_is_refused_however_it_was_copied(store, copied):
    for write in (store.add_documents, partial(store.sync, filter={})):
        with pytest.raises(DocumentError, match="passage"):
            write([copied(best(store, "whale"))])
    assert (text(store), store.scope.count()) == (TEXT, 2)


def test_a_hit_that_is_its_whole_document_has_nothing_added(store):
    assert best(store, "frog") == Document("green frog", id="pond")


@pytest.mark.parametrize("copied", COPIES)
def test_a_shared_tenants_document_is_copied_only_under_a_new_id(index, copied):
    index.scope("help").upsert([{"_id": "faq", "text": "red fox"}])
    store, own = SemanticFieldStore(index.scope("acme", shared=["help"])), index.scope("acme")
    for read in map(copied, (best(store, "fox"), *store.scan())):
        for write in (store.add_documents, partial(store.sync, filter={})):
            with pytest.raises(ScopeError, match=r"shared tenant 'help'.*id of your own"):
                write([read])
    assert not own.count()
    assert store.add_documents([read], ids=["mine"]) == ["mine"]
    store.add_texts(["blue whale"], ids=["faq"])
    assert (read.id, text(store, read.id)) == ("help::faq", "red fox")
