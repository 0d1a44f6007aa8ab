"""Whether a model can read a query. One that cannot would only add noise to the keywords' order."""

import logging
from contextlib import suppress

import numpy as np
import regex

from semantic_retriever.encoders.model import Model, Sparse
from semantic_retriever.errors import brief
from semantic_retriever.text.unicode import normalized

_log = logging.getLogger(__name__)

#: Words that belong together in pairs and look nothing alike. Other scripts go by Cyrillic.
_PAIRS = {
    "ENGLISH": "doctor hospital rain umbrella dog cat teacher school coffee milk train station "
    "money bank book library winter snow fish sea song guitar judge prison",
    "LATIN": "Arzt Krankenhaus yağmur şemsiye perro gato nauczyciel szkoła kahve süt Zug Bahnhof "
    "dinheiro pagar książka czytać hiver neige pesce mare şarkı müzisyen Richter Gefängnis",
    "CYRILLIC": "врач больница дождь зонт собака кошка учитель школа кофе молоко поезд вокзал "
    "деньги банк книга библиотека зима снег рыба море песня гитара судья тюрьма",
    "HANGUL": "의사 병원 장마 우산 강아지 고양이 선생님 학교 커피 우유 기차 정거장 "
    "현금 은행 소설 도서관 겨울 추위 물고기 바다 노래 음악 판사 감옥",
    "CJK": "大夫 医院 下雨 打伞 小狗 猫咪 老师 学校 咖啡 牛奶 火车 铁路 "
    "现金 银行 小说 图书馆 冬天 寒冷 鲨鱼 海洋 唱歌 吉他 法官 监狱",
}
#: How many standard deviations nearer a word is to its partner than to other words. Three
#: multilingual models reached 1.0 to 2.7 in each script, and two English ones at most 0.3.
_LITERATE, _LITERATE_IN_ENGLISH = 0.65, 1.5
#: A sparse model that cannot read drops a query's words, or spells them letter by letter.
_LEAST_SPELT = 0.7
_NO_LETTER = regex.compile(r"\P{L}+")
_IDEOGRAPH = regex.compile(r"\p{Script=Han}")

_scores: dict[tuple[str, str], float] = {}
_reported: set[tuple[str, str]] = set()


def is_literate(name: str, model: Model | None, query: str, script: str, embedding: object) -> bool:
    """For a query that is not in English. A model that fails in English too is believed."""
    if isinstance(embedding, dict):
        able = _spelt_share(query, embedding) >= _LEAST_SPELT
    else:
        able = (
            model is None
            or _score(model, script if script in _PAIRS else "CYRILLIC") >= _LITERATE
            or _score(model, "ENGLISH") < _LITERATE_IN_ENGLISH
        )
    if not able and (name, script) not in _reported:
        _reported.add((name, script))
        _log.warning(
            "Model %s cannot read a query's language (%s script), so hybrid search goes by "
            "keywords there. Use a multilingual model.",
            brief(name),
            script.title(),
        )
    return able


def _score(model: Model, script: str) -> float:
    """It is measured once in a process. A model that refuses the test is believed."""
    if (key := (model.fingerprint.token, script)) not in _scores:
        with suppress(Exception):
            vectors = np.array(model.encoder.embed_documents(_PAIRS[script].split()), float)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
            first, second = (half - half.mean(0) for half in (vectors[::2], vectors[1::2]))
            products = first @ second.T
            _scores[key] = float(products.diagonal().mean() / (products.std() + 1e-9))
    return _scores.get(key, _LITERATE)


def _spelt_share(query: str, tokens: Sparse) -> float:
    letters, pieces = _letters(query), set(filter(None, map(_letters, tokens)))
    if tokens and not pieces:  # The tokens are numbers, which tell us nothing.
        return 1
    covered = np.zeros(len(letters), bool)
    for piece in pieces:
        if len(piece) > 1 or _IDEOGRAPH.match(piece):
            for found in regex.finditer(regex.escape(piece), letters):
                covered[found.start() : found.end()] = True
    return float(covered.mean())


def _letters(text: str) -> str:
    return str(_NO_LETTER.sub("", normalized(text, "NFD").casefold()))
