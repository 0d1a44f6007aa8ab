"""A hit that is added again never takes the place of its document."""

import copy
from functools import partial

import pytest
from langchain_core.documents import Document

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import DocumentError
from tests.fakes import PARAGRAPHS, field

TEXT = "red fox\n\nblue whale\n\ngrey owl"


@pytest.fixture
def store(open_index):
    mapping = field(chunking=PARAGRAPHS)
    mapping["properties"] |= {"title": {"type": "text"}}
    store = SemanticFieldStore(open_index(mapping).scope("acme"))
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
    texts, ids = ["new", hit.page_content], ["new", "zoo"]
    for add in (store.add_documents, retriever.add_documents):
        with pytest.raises(DocumentError, match=r"'zoo'.*get_by_ids.*store\.update"):
            add(documents)
    with pytest.raises(DocumentError, match="passage"):
        store.add_texts(texts, ids=ids)
    for call in (
        store.aadd_documents(documents),
        store.aadd_texts(texts, ids=ids),
        retriever.aadd_documents(documents),
        SemanticFieldStore.afrom_documents(documents, scope=store.scope),
    ):
        with pytest.raises(DocumentError, match="passage"):
            await call
    assert (text(store), store.scope.count()) == (TEXT, 2)


def test_any_text_that_a_hit_could_show_is_refused(store):
    passages = [best(store, word).page_content for word in ("fox", "whale", "owl")]
    for shown in (*passages, TEXT[: TEXT.index("grey")], TEXT[TEXT.index("blue") :], "animals"):
        with pytest.raises(DocumentError, match="passage"):
            store.add_texts([shown], ids=["zoo"])


def test_the_opening_that_stands_in_for_a_title_is_refused(store):
    store.add_texts(["word " * 1000], [{"title": "lexicon"}], ids=["long"])
    opening = best(store, "lexicon").page_content
    assert len(opening) == 2000
    with pytest.raises(DocumentError, match="passage"):
        store.add_texts([opening], ids=["long"])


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
