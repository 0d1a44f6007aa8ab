"""Finding how much of a text an encoder reads."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from semantic_retriever.encoders.pipeline import Facts, is_transformer, name_of, private_tokenizer
from semantic_retriever.encoders.prefixes import of_family
from semantic_retriever.text.window import Window, estimated_window

#: The default model reads 32,768 tokens, but gets passages as short as all-MiniLM-L6-v2 does.
_SHORT_PASSAGES = {"granite-embedding-97m-multilingual": 254}
#: An object that does not show its model may be all-MiniLM-L6-v2, which reads this many.
_UNKNOWN_WINDOW = 256
#: Kept free for a prefix that code we cannot see may add.
_UNKNOWN_PREFIX = 16
_MOST_WRAPPERS = 4
_OPENAI = "https://api.openai.com"
#: The classes of these packages add no prefix besides those that `_prompts` finds.
_KNOWN_PACKAGES = ("langchain", "llama_index.", "semantic_retriever.")


def window_of(encoder: object) -> Window:
    """The real window of the model inside an encoder, or else one that is safe for any model."""
    found = min(_windows_inside(encoder, _MOST_WRAPPERS), key=lambda it: it.room, default=None)
    # The other two names often hold a default that the model does not reach, so they can only
    # lower ours.
    hosted = _hosted_window(encoder) or [_UNKNOWN_WINDOW]
    return found or _estimated(min(hosted + _stated(encoder, "max_seq_length", "max_length")))


def capped(window: Window) -> Window:
    return replace(window, room=min(window.room, window.passage))


def tokenizer_window(
    name: str, tokenizer: Any, max_tokens: int | None, prefixes: list[str]
) -> Window:
    """What is left of a model's window after the longest of the prefixes."""
    if tokenizer is None:
        return _estimated(min(max_tokens or _UNKNOWN_WINDOW, _UNKNOWN_WINDOW))
    taken = max(len(tokenizer.encode(prefix)) for prefix in prefixes)
    window = Window(max(1, (max_tokens or sys.maxsize) - taken), partial(_token_starts, tokenizer))
    return replace(window, passage=of_family(name, _SHORT_PASSAGES) or window.passage)


def attributes(holder: object) -> dict[str, Any]:
    """What an object holds, with the private attributes that pydantic keeps apart."""
    slots = getattr(type(holder), "__slots__", ())
    return {
        **{name: getattr(holder, name, None) for name in slots if not name.startswith("__")},
        **getattr(holder, "__dict__", {}),
        **(getattr(holder, "__pydantic_private__", None) or {}),
    }


def _hosted_window(encoder: object) -> list[int]:
    """The default in OpenAI's clients is the window of OpenAI's models, and of no other server."""
    addresses = (getattr(encoder, name, None) for name in ("openai_api_base", "base_url"))
    address = str(next(filter(None, addresses), os.environ.get("OPENAI_BASE_URL") or _OPENAI))
    chosen = "embedding_ctx_length" in getattr(encoder, "model_fields_set", attributes(encoder))
    return _stated(encoder, "embedding_ctx_length") if chosen or address.startswith(_OPENAI) else []


def _stated(encoder: object, *names: str) -> list[int]:
    lengths = (getattr(encoder, name, None) for name in names)
    return [length for length in lengths if type(length) is int and length > 0]


def _estimated(tokens: int) -> Window:
    return _less_a_prefix(estimated_window(tokens))


def _less_a_prefix(window: Window) -> Window:
    return replace(window, room=window.room - min(_UNKNOWN_PREFIX, window.room // 2))


def _windows_inside(holder: object, depth: int) -> Iterator[Window]:
    if isinstance(own := getattr(holder, "window", None), Window):
        yield own
        return
    known = type(holder).__module__.startswith(_KNOWN_PACKAGES)
    for held in attributes(holder).values():
        windows: Iterable[Window] = ()
        if is_transformer(held):
            facts = Facts.of(held)
            prompts, tokenizer = _prompts(holder, facts), private_tokenizer(held)
            windows = [tokenizer_window(name_of(held), tokenizer, facts.max_tokens, prompts)]
        elif depth and any(hasattr(held, name) for name in ("embed_query", "get_query_embedding")):
            windows = _windows_inside(held, depth - 1)
        yield from windows if known else map(_less_a_prefix, windows)


def _prompts(holder: object, facts: Facts) -> list[str]:
    """Every prompt that a framework's wrapper may put before a passage."""
    options = getattr(holder, "encode_kwargs", None)
    given = options.get("prompt") if isinstance(options, dict) else None
    prompts = [given, getattr(holder, "embed_instruction", None), *facts.prompts.values()]
    return ["", *(prompt for prompt in prompts if isinstance(prompt, str))]


def _token_starts(tokenizer: Any, text: str) -> list[int]:
    return [start for start, _ in tokenizer.encode(text, add_special_tokens=False).offsets]
