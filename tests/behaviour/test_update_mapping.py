from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import current_thread, main_thread

import pytest

from semantic_retriever import DocumentError, MappingError, ModelError
from tests.fakes import CountEncoder, WordEncoder, field, ids


@pytest.fixture
def index(index):
    index.update_settings({"neural_search.semantic_ingest_batch_size": 10})
    index.upsert(
        {"_id": str(n), "tenant_id": "ab"[n % 2], "text": f"w{n}", "title": f"t{n}", "n": n}
        for n in range(50)
    )
    return index


class Hooked(WordEncoder):
    """Runs `hook` when its fourth batch arrives."""

    def __init__(self, hook, **options):
        super().__init__(16, **options)
        self.hook = hook

    def embed_documents(self, texts):
        if len(self.batches) == 3 and (hook := self.__dict__.pop("hook", None)):
            hook()
        return super().embed_documents(texts)


def drop_connection():
    raise ConnectionResetError


def test_fixed_options_are_refused_by_name(index):
    for option, value in [
        ("chunking", True),
        ("raw_field_type", "keyword"),
        ("analyzer", "german"),
    ]:
        with pytest.raises(MappingError, match=f"'{option}'.*cannot be updated"):
            index.update_mapping(field(**{option: value}))
    with pytest.raises(MappingError, match="'type'"):
        index.update_mapping({"properties": {"text": {"type": "text"}}})


def test_new_fields_cover_stored_documents(index):
    with pytest.raises(MappingError, match="does not fit"):
        index.update_mapping({"properties": {"n": {"type": "keyword"}}})
    title = {"type": "semantic", "model_id": "sparse"}
    index.update_mapping(
        {"properties": {"title": title, "n": {"type": "long"}}}, models={"sparse": CountEncoder()}
    )
    assert ids(index.scope("a").search("t4", fields=["title"], mode="semantic")) == ["4"]
    assert index.scope("a").search("w6")[0].id == "6"


def test_an_update_that_lands_while_a_new_field_is_embedded_has_to_fit_it(index):
    class Updating(WordEncoder):
        def embed_documents(self, texts):
            if "t4" in texts:
                index.scope("a").update(["4"], set={"n": "four"})
            return super().embed_documents(texts)

    fields = {"title": {"type": "semantic", "model_id": "new"}, "n": {"type": "long"}}
    with pytest.raises(MappingError, match="'4' of tenant 'a' does not fit"):
        index.update_mapping({"properties": fields}, models={"new": Updating()})


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("title", ["zebra crossing", None])
def test_a_text_that_is_updated_after_it_was_embedded_for_a_new_field_is_embedded_again(
    index, title, interrupted
):
    def update():
        changes = {"set": {"title": title}} if title else {"unset": ["title"]}
        index.scope("a").update(["4"], **changes)

    class Interfering(WordEncoder):
        def embed_documents(self, texts):
            if down and any("t4" in batch for batch in self.batches):
                raise ConnectionError
            if "t4" in texts and not interrupted:
                update()
            return super().embed_documents(texts)

    down, model = interrupted, Interfering()
    mapping = {"properties": {"title": {"type": "semantic", "model_id": "new"}}}
    if interrupted:
        with pytest.raises(ModelError):
            index.update_mapping(mapping, models={"new": model})
        assert "t4" in model.take_embedded()
        update()
        down = False
    index.update_mapping(mapping, models={"new": model})
    hits = index.scope("a").search(title or "t4", 50, fields=["title"], mode="semantic")
    found = [(hit.text, hit.score) for hit in hits if hit.id == "4"]
    assert found == ([(title, pytest.approx(1))] if title else [])
    assert index.check().ok


def test_a_new_model_resumes_and_switches_at_once(index, open_index, plan):
    new = Hooked(drop_connection)
    with pytest.raises(ModelError, match="not answering"):
        index.update_mapping(field(model_id="new"), models={"new": new})
    assert index.scope("a").search("w4", plan=plan)[0].scores["semantic"] == pytest.approx(1)
    assert index.mapping["properties"]["text"]["model_id"] == "words"
    index.close()

    index = open_index(None, models={"new": (new := WordEncoder(16))})
    index.update_mapping(field(model_id="new"), progress=True)
    assert len([text for text in new.take_embedded() if text.startswith("w")]) == 30
    explained = index.scope("b").explain("w7", mode="semantic", plan=plan)
    assert (explained.hits[0].id, explained.plans, new.queries[-1]) == ("7", {"text": plan}, "w7")
    assert index.check().ok


def test_resuming_with_a_swapped_model_starts_over(index):
    with pytest.raises(ModelError):
        index.update_mapping(field(model_id="new"), models={"new": Hooked(drop_connection)})
    index.update_mapping(field(model_id="new"), models={"new": WordEncoder(16, seed=1)})
    for n in range(50):
        assert index.scope("ab"[n % 2]).search(f"w{n}")[0].scores["semantic"] == pytest.approx(1)


def test_reads_and_writes_go_on_during_a_model_change(index):
    scope = index.scope("a")

    def meanwhile():
        assert scope.search("w4")[0].scores["semantic"] == pytest.approx(1)
        scope.upsert([{"_id": "0", "text": "rewritten"}])
        index.scope("c").upsert([{"_id": "0", "text": "a new tenant"}])
        scope.delete(["2", "48"])

    index.update_mapping(field(model_id="new"), models={"new": Hooked(meanwhile)})
    assert scope.search("rewritten")[0].scores["semantic"] == pytest.approx(1)
    assert (len(scope.search("x", 50)), len(index.scope("c").search("x"))) == (23, 1)
    assert index.check().ok


def test_a_write_that_straddles_a_model_change_uses_the_new_model(index):
    def documents():
        yield from ({"_id": f"early{n}", "tenant_id": "a", "text": f"e{n}"} for n in range(12))
        index.update_mapping(field(model_id="new"), models={"new": WordEncoder(16)})
        yield {"_id": "late", "tenant_id": "a", "text": "late"}

    assert len(index.upsert(documents())) == 13
    assert index.scope("a").search("e3")[0].scores["semantic"] == pytest.approx(1)


def test_no_model_runs_under_a_lock_however_long_others_write(index):
    other, written = index.scope("b"), []

    class Busy(WordEncoder):
        """Has another thread write during each of its calls, which a lock would hold up."""

        def embed_documents(self, texts):
            if current_thread() is main_thread() and len(written) < 20:
                document = {"_id": f"late{len(written)}", "text": f"late{len(written)}"}
                written.extend(pool.submit(other.upsert, [document]).result(timeout=20))
            return super().embed_documents(texts)

    with ThreadPoolExecutor(1) as pool:
        index.update_mapping(field(model_id="new"), models={"new": Busy(16)})
    assert len(written) > 5
    for name in written:
        assert other.search(name, mode="semantic")[0].scores["semantic"] == pytest.approx(1)


@pytest.mark.parametrize("interruption", ["idle update_mapping", "update"])
def test_the_switch_covers_every_document(index, open_index, interruption):
    other, calls = open_index(None), count()

    class Interrupted(WordEncoder):
        def embed_documents(self, texts):
            if interruption == "update":
                other.scope("a").update(range(50), set={"touched": next(calls)})
            else:
                other.update_mapping(field())
            return super().embed_documents(texts)

    index.update_mapping(field(model_id="new"), models={"new": Interrupted(16)})
    assert [len(index.scope(name).search("x", 50, mode="semantic")) for name in "ab"] == [25, 25]
    assert index.check().ok


def test_writers_that_outpace_the_model_embed_for_both(index, monkeypatch):
    monkeypatch.setattr("semantic_retriever.ingest.remap._PATIENCE_SECONDS", 0)
    other, written = index.scope("b"), []

    class Outpaced(WordEncoder):
        def embed_documents(self, texts):
            if current_thread() is main_thread():
                document = {"_id": f"late{len(written)}", "text": f"late{len(written)}"}
                written.extend(pool.submit(other.upsert, [document]).result(timeout=20))
            return super().embed_documents(texts)

    with ThreadPoolExecutor(1) as pool:
        index.update_mapping(field(model_id="new"), models={"new": Outpaced(16)})
    assert len(other.search("x", 200, mode="semantic")) == 25 + len(written)
    assert index.check().ok


def test_a_title_that_was_updated_while_it_was_not_searched_is_found(index):
    index.update_settings({"title_fields": ["title"]})
    scope = index.scope("c")
    scope.upsert({"_id": n, "text": "x", "title": "plain" if n else "zebra"} for n in range(300))
    index.update_settings({"title_fields": []})
    scope.update([0], set={"title": "giraffe"})
    index.update_settings({"title_fields": ["title"]})
    found = [ids(scope.search(word, mode="keyword")) for word in ("zebra", "giraffe")]
    assert found == [[], ["0"]]


@pytest.mark.parametrize(("key", "refused"), [("meta.views", False), ("meta.title", True)])
def test_steady_updates_do_not_keep_a_new_field_from_being_finished(
    index, monkeypatch, key, refused
):
    monkeypatch.setattr("semantic_retriever.ingest.remap._PATIENCE_SECONDS", 0)
    scope, values, refusals = index.scope("a"), count(), []
    scope.update(["4"], set={"meta.title": "t"})

    class Updating(WordEncoder):
        def embed_documents(self, texts):
            value = next(values)
            assert value < 20
            try:
                scope.update(["4"], set={key: f"t{value}"})
            except DocumentError as error:
                refusals.append(error)
            return super().embed_documents(texts)

    inner = {"properties": {"title": {"type": "semantic", "model_id": "new"}}}
    index.update_mapping({"properties": {"meta": inner}}, models={"new": Updating()})
    (hit,) = scope.search("t", fields=["meta.title"], mode="semantic")
    assert (hit.text, bool(refusals)) == (hit.source["meta"]["title"], refused)
