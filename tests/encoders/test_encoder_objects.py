"""Encoder objects: the size of calls, failures, and recognising a model."""

import gc
import json
import threading
import unicodedata
import weakref
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import openai
import pytest
from pydantic import BaseModel

from semantic_retriever import DocumentError, MappingError, ModelError, QueryError, SemanticIndex
from semantic_retriever.encoders.calls import CallLimits, TextRefused
from semantic_retriever.encoders.fingerprints import PROBE
from semantic_retriever.encoders.registry import Models
from semantic_retriever.encoders.windows import window_of
from tests.fakes import MAPPING, CountEncoder, WordEncoder, field, ids

LIMITS = CallLimits(2048, 600_000)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits after a rate limit, which take no real time."""
    monkeypatch.setattr(
        "semantic_retriever.encoders.calls.time", SimpleNamespace(sleep=(taken := []).append)
    )
    return taken


def documents(count):
    return [{"_id": str(n), "text": f"note n{n}"} for n in range(count)]


def model_of(encoder):
    model = Models({"words": encoder}).examined("words")
    encoder.take_embedded()
    return model


class Service(BaseHTTPRequestHandler):
    """OpenAI's embeddings API. The server's `refuse(texts)` may give a status and a message."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.calls.append(len(texts))
        status, message = self.server.refuse(texts) or (200, "")
        data = [{"embedding": WordEncoder(8).vector(text).tolist()} for text in texts]
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        body = {"data": data} if status == 200 else {"error": {"message": message}}
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Hosted:
    def __init__(self, port):
        url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

    def embed_documents(self, texts):
        return [row.embedding for row in self.client.embeddings.create(input=texts, model="m").data]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.calls, server.refuse, server.retry_after = [], lambda texts: None, ""
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def hosted(service, open_index):
    index = open_index(models={"words": Hosted(service.server_port)})
    service.calls.clear()
    return index


def test_a_thousand_short_documents_make_one_request(hosted, service):
    hosted.upsert(documents(1000))
    assert service.calls == [1000]


def test_settings_bound_a_calls_inputs_and_bytes(index, encoder):
    for settings, sizes in [({"max_inputs": 4}, [4, 4, 2]), ({"max_bytes": 21}, [3, 3, 3, 1])]:
        index.update_settings({"embedding": settings})
        encoder.take_embedded()
        index.upsert(documents(10))
        assert list(map(len, encoder.batches)) == sizes
    with pytest.raises(MappingError, match="max_inputs"):
        index.update_settings({"embedding.max_inputs": 0})


def test_a_call_takes_a_batch_size_and_a_text_over_the_limit_goes_alone(encoder):
    model = model_of(encoder)
    model.embed(list("abcde"), CallLimits(1, 100), batch_size=2)
    model.embed(["a", "환불", "b", "c"], CallLimits(9, 4))
    assert encoder.batches == [["a", "b"], ["c", "d"], ["e"], ["a"], ["환불"], ["b", "c"]]


@pytest.mark.parametrize(
    "refusal",
    [
        (413, ""),
        (400, "at most 96 texts"),
        (429, "Request too large on tokens per min"),
        (500, "CUDA out of memory"),
    ],
)
def test_a_call_that_is_too_large_is_halved_for_good(hosted, service, refusal):
    service.refuse = lambda texts: len(texts) > 96 and refusal
    assert len(hosted.upsert(documents(300))) == 300
    assert hosted.scope().search("note n299", mode="semantic")[0].id == "299"
    service.calls.clear()
    hosted.upsert(documents(300))
    assert len(service.calls) <= 5 and max(service.calls) <= 96


@pytest.mark.parametrize("status", [400, 500])
def test_a_bad_text_is_named_and_does_not_shrink_later_calls(hosted, service, status):
    service.refuse = lambda texts: "note n70" in texts and (status, "maximum context length")
    with pytest.raises(DocumentError, match=r"'70'.*the model failed on it") as failure:
        hosted.upsert(documents(100))
    assert failure.value.stored == [str(n) for n in range(70)]
    assert failure.value.__cause__.status_code == status
    with pytest.raises(QueryError, match="maximum context") as failure:
        hosted.scope().search("note n70")
    assert failure.value.__cause__.status_code == status
    service.calls.clear()
    hosted.upsert(documents(70))
    assert service.calls == [70]


@pytest.mark.parametrize(("status", "calls"), [(401, 1), (503, 1), (404, 2), (500, 2)])
def test_an_outage_is_a_model_error(hosted, service, open_index, tmp_path, status, calls):
    service.refuse = lambda texts: (status, "no")
    with pytest.raises(ModelError, match="Nothing was stored") as failure:
        hosted.upsert(documents(100))
    assert (len(service.calls), failure.value.__cause__.status_code) == (calls, status)
    assert not isinstance(failure.value, ValueError | DocumentError)
    models = {"words": Hosted(service.server_port)}
    reopened = open_index(models=models)
    for use in (
        lambda: hosted.scope().search("note"),
        lambda: reopened.scope().search("note"),
        lambda: open_index(path=tmp_path / "new", models=models),
    ):
        with pytest.raises(ModelError):
            use()
    service.refuse = lambda texts: None
    assert reopened.upsert(documents(1)) == ["0"]


@pytest.mark.parametrize("retry_after", ["", "60"])
@pytest.mark.parametrize(
    ("texts", "requests", "minutes"), [(300, 999, 3), (20, 999, 60), (250, 2, 5)]
)
def test_a_rate_limit_is_waited_out(hosted, service, pauses, retry_after, texts, requests, minutes):
    used = defaultdict(list)

    def refuse(given):
        """A call that is too large uses up the minute, as when a client sends it in parts."""
        (calls := used[sum(pauses) // 60]).append(len(given))
        return (sum(calls) > texts or len(calls) > requests) and (429, "Slow down")

    service.refuse, service.retry_after = refuse, retry_after
    assert len(hosted.upsert(documents(500))) == 500
    assert sum(pauses) < 65 * minutes


def test_a_spent_quota_keeps_what_was_embedded_and_each_try_gets_further(hosted, service, pauses):
    scope, counts = hosted.scope(), []
    service.refuse = lambda texts: sum(service.calls) > 300 and (429, "Rate limit for the day")
    for _ in range(2):
        with pytest.raises(ModelError, match=r"To resume.*sync"):
            scope.sync(documents(500), filter={})
        counts.append(scope.count())
        service.calls.clear()
    scope.sync(documents(500), filter={})
    assert counts[1] > 200 and scope.count() == 500 and sum(pauses) < 130


@pytest.mark.parametrize(("message", "retry_after"), [("insufficient_quota", ""), ("", "3600")])
def test_a_limit_that_will_not_pass_fails_at_once(hosted, service, pauses, message, retry_after):
    service.refuse, service.retry_after = lambda texts: (429, message), retry_after
    for call in (lambda: hosted.upsert(documents(9)), lambda: hosted.scope().search("note")):
        with pytest.raises(ModelError):
            call()
    assert (service.calls, pauses) == ([9, 1], [])


class OpenAIEmbeddings(BaseModel):
    embedding_ctx_length: int = 8191
    openai_api_base: str | None = None


def test_openais_window_is_not_taken_for_another_servers(monkeypatch):
    local = "http://127.0.0.1:8080/v1"
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert window_of(OpenAIEmbeddings()).room == 8175
    assert window_of(OpenAIEmbeddings(openai_api_base=local)).room == 240
    assert window_of(OpenAIEmbeddings(openai_api_base=local, embedding_ctx_length=512)).room == 496
    monkeypatch.setenv("OPENAI_BASE_URL", local)
    assert window_of(OpenAIEmbeddings()).room == 240


def test_what_was_embedded_before_an_outage_is_stored(hosted, service):
    hosted.update_settings({"embedding.max_inputs": 10})
    service.refuse = lambda texts: "note n25" in texts and (503, "")
    with pytest.raises(ModelError) as failure:
        hosted.upsert(documents(50))
    assert len(failure.value.stored) == hosted.scope().count() == 20


@pytest.mark.parametrize("refusal", [(500, ""), (400, "Maximum attempts exceeded")])
def test_a_passing_fault_does_not_shrink_later_calls(hosted, service, refusal):
    service.refuse = lambda texts: len(service.calls) == 1 and refusal
    hosted.upsert(documents(100))
    service.calls.clear()
    service.refuse = lambda texts: None
    hosted.upsert(documents(100))
    assert service.calls == [100]


def test_one_internal_error_is_not_blamed_on_a_text(hosted, service):
    service.refuse = lambda texts: len(service.calls) == 1 and (500, "")
    assert hosted.upsert(documents(1)) == ["0"]
    service.calls.clear()
    assert ids(hosted.scope().search("note")) == ["0"]


@pytest.mark.parametrize("text", ["the disk quota", "Log:\nquota exceeded, and then it timed out"])
def test_an_error_that_quotes_a_text_is_no_outage(index, encoder, monkeypatch, text):
    def vector(given, original=encoder.vector):
        if given == text:
            raise ValueError(f"cannot embed {given!r}")
        return original(given)

    monkeypatch.setattr(encoder, "vector", vector)
    with pytest.raises(DocumentError, match="'bad'"):
        index.upsert([*documents(3), {"_id": "bad", "text": text}])


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        ConnectionResetError(),
        RuntimeError("Rate limit exceeded"),
        RuntimeError("You exceeded your current quota"),
        RuntimeError("Max retries exceeded with url: /embed"),
    ],
)
def test_a_passing_outage_is_not_blamed_on_a_text(index, encoder, monkeypatch, error):
    def vector(text, original=encoder.vector):
        if text.startswith("note"):
            raise error
        return original(text)

    monkeypatch.setattr(encoder, "vector", vector)
    with pytest.raises(ModelError):
        index.upsert(documents(3))


@pytest.mark.parametrize("form", [list, np.array, lambda rows: list(map(np.array, rows)), iter])
@pytest.mark.parametrize("bad", [[np.nan, 1], [1e300, 1], [1e-60, 0], [-np.inf, 1]])
def test_vectors_are_checked_as_a_batch_in_any_form(monkeypatch, form, bad):
    model = model_of(encoder := WordEncoder(2))
    rows = {"a": [1, 2], "zero": [0, 0], "bad": bad}
    monkeypatch.setattr(encoder, "embed_documents", lambda texts: form([rows[t] for t in texts]))
    made = model.embed(["a", "zero"], LIMITS)
    assert (made.dtype, made.tolist()) == (np.float32, [[1, 2], [0, 0]])
    assert model.embed([], LIMITS).shape == (0, 2)
    with pytest.raises(TextRefused) as failure:
        model.embed(["a", "a", "a", "bad", "a"], LIMITS, batch_size=2)
    assert (failure.value.position, failure.value.embedded.tolist()) == (3, [[1, 2]] * 3)


@pytest.mark.parametrize("bad", [None, [1], [1, 2, 3], ["1", "2"], {"a": 1}])
def test_an_output_that_is_no_vector_fails_its_own_text(monkeypatch, bad):
    model = model_of(encoder := WordEncoder(2))
    monkeypatch.setattr(encoder, "vector", lambda text: bad if text == "bad" else [1.0, 2.0])
    with pytest.raises(TextRefused) as failure:
        model.embed(["a", "bad", "a"], LIMITS)
    assert failure.value.position == 1


def test_a_model_gets_composed_text_and_the_index_keeps_what_was_given(index, encoder):
    text = unicodedata.normalize("NFD", "환불 café")
    index.upsert([{"_id": "a", "text": text}])
    assert encoder.batches[-1] == ["환불 café"]
    assert index.scope().search(text)[0].text == text
    assert encoder.queries[-1] == "환불 café"
    assert unicodedata.is_normalized("NFC", PROBE)


def test_a_sparse_model_gives_dicts():
    assert model_of(CountEncoder()).embed(["a a", "b"], LIMITS) == [{"a": 2.0}, {"b": 1.0}]


@pytest.mark.parametrize("chunking", [None, True, False])
def test_only_chunking_false_sends_a_long_text_whole(open_index, encoder, chunking):
    index = open_index(field() if chunking is None else field(chunking=chunking))
    index.upsert([{"_id": "a", "text": " ".join(f"w{n}" for n in range(2000))}])
    assert (max(len(text.split()) for text in encoder.take_embedded()) > 240) == (chunking is False)


def test_an_encoders_own_split_is_honoured(open_index, encoder):
    encoder.split = lambda text: [(0, 5000), (5000, len(text))]
    open_index().upsert([{"_id": "a", "text": "word " * 1001}])
    assert list(map(len, encoder.batches[-1])) == [5000, 5]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([], "no spans"),
        ([(5, 2)], "reversed"),
        ([(0, 99)], "outside"),
        ([(-3, 2)], "outside"),
        (["hello", "world"], "pair"),
    ],
)
def test_a_split_that_gives_no_spans_of_the_text_is_refused(open_index, encoder, spans, cause):
    encoder.split = lambda text: spans
    with pytest.raises(DocumentError, match=rf"split\(\) of model 'words'.*{cause}"):
        open_index().upsert([{"_id": "a", "text": "hello world"}])


@dataclass(frozen=True)
class Wrapper:
    model: WordEncoder
    suffix: str = ""

    def embed_documents(self, texts):
        return self.model.embed_documents([text + self.suffix for text in texts])

    def embed_query(self, text):
        return self.model.embed_query(text + self.suffix)


@pytest.mark.parametrize("wrap", [lambda encoder: encoder, Wrapper])
def test_a_handle_for_each_request_costs_no_model_call(open_index, encoder, wrap):
    open_index(models={"words": wrap(encoder)}).upsert(documents(2))
    encoder.take_embedded(), encoder.queries.clear()
    assert ids(open_index(models={"words": wrap(encoder)}).scope().search("n1", 1)) == ["1"]
    assert (encoder.batches, encoder.queries) == ([], ["n1"])
    for other in (Wrapper(encoder, " more words"), Wrapper(WordEncoder(seed=1))):
        with pytest.raises(MappingError, match="does not give the vectors"):
            open_index(models={"words": other})


def test_a_remembered_encoder_can_be_freed():
    encoder = WordEncoder()
    SemanticIndex(None, MAPPING, models={"words": Wrapper(encoder)}).close()
    reference = weakref.ref(encoder)
    del encoder
    gc.collect()
    assert reference() is None


class Noisy(WordEncoder):
    """Two answers for one text have a cosine of about 0.995."""

    noise = np.random.default_rng(0)

    def vector(self, text):
        vector = super().vector(text)
        return vector + self.noise.normal(0, 0.07 * vector.std(), self.dimension)


def test_a_model_whose_vectors_vary_a_little_is_the_same_model(open_index):
    for _ in range(10):
        open_index(models={"words": Noisy(384)}).close()
    with pytest.raises(MappingError, match="does not give the vectors"):
        open_index(models={"words": Noisy(384, seed=1)})


def test_an_update_that_is_tried_again_uses_the_new_object(index):
    class Broken(WordEncoder):
        def vector(self, text):
            return None if text.startswith("note") else super().vector(text)

    index.upsert(documents(2))
    with pytest.raises(DocumentError):
        index.update_mapping(field(model_id="new"), models={"new": Broken(16)})
    index.update_mapping(field(model_id="new"), models={"new": WordEncoder(16)})
    assert index.scope().search("note n1")[0].scores["semantic"] == pytest.approx(1)
