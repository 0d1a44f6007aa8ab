"""A hit that is added again never takes the place of its document."""

import copy
import pickle
from functools import partial

import pytest
from langchain_core.documents import Document

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import ALL_ROLES, DocumentError, ScopeError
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


COPIES = [copy.deepcopy, lambda document: document.model_copy(update={"metadata": {"seen": True}})]


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_is_known_after_its_original_has_gone(index, store, copied):
    passage, whole = copied(best(store, "whale")), copied(store.get_by_ids(["pond"])[0])
    admin = SemanticFieldStore(index.scope("acme", ALL_ROLES))
    admin.update(["pond"], set={"allowed_roles": ["hr"]})
    for write in (admin.add_documents, partial(admin.sync, filter={})):
        with pytest.raises(DocumentError, match="passage"):
            write([passage])
        with pytest.raises(DocumentError, match="revoked"):
            write([whole])
    assert (text(store), store.scope.count()) == (TEXT, 1)


def test_a_stripped_passage_is_refused(store):
    with pytest.raises(DocumentError, match="passage"):
        store.add_texts([best(store, "whale").page_content.strip()], ids=["zoo"])


def test_a_sync_of_one_id_stores_a_source_that_looks_like_a_passage(store):
    store.sync([Document("red fox", id="zoo")], filter={"_id": "zoo"})
    assert (text(store), store.scope.count()) == ("red fox", 2)


def test_a_document_shows_nothing_of_where_it_came_from(store):
    (read,), made = store.get_by_ids(["pond"]), Document("green frog", id="pond", metadata={})
    assert (read, vars(read), read.model_dump()) == (made, vars(made), made.model_dump())
    assert read.model_dump_json(exclude_unset=True) == made.model_dump_json(exclude_unset=True)
    assert b"semantic_retriever" not in pickle.dumps(read)


@pytest.mark.parametrize("copied", [lambda document: document, *COPIES])
def test_a_shared_tenants_document_is_copied_only_under_a_new_id(index, copied):
    index.scope("help").upsert([{"_id": "faq", "text": "red fox"}])
    store, own = SemanticFieldStore(index.scope("acme", shared=["help"])), index.scope("acme")
    for read in map(copied, (best(store, "fox"), *store.scan())):
        for write in (store.add_documents, partial(store.sync, filter={})):
            with pytest.raises(ScopeError, match=r"shared tenant 'help'.*id of your own"):
                write([read])
    assert not own.count()
    assert store.add_documents([read], ids=["mine"]) == ["mine"]
