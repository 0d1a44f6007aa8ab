"""A retriever whose filter can be added to, and never replaced."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.vectorstores import VectorStoreRetriever
from pydantic import ConfigDict, Field

from langchain_semantic_retriever.options import search_options
from semantic_retriever import QueryError
from semantic_retriever.adapters.options import all_of, refuse_unknown


@contextmanager
def _context_of(config: RunnableConfig | None) -> Iterator[None]:
    """Make a config that may bring a context current. Tools and chains do so, retrievers do not."""
    with ExitStack() as stack:
        if config and config.get("configurable"):
            inherited, own = ensure_config()["configurable"], ensure_config(config)
            own["configurable"] = inherited | own["configurable"]
            stack.callback(var_child_runnable_config.reset, var_child_runnable_config.set(own))
        yield


class SemanticFieldRetriever(VectorStoreRetriever):
    """What `SemanticFieldStore.as_retriever` returns.

    Search options are given in `search_kwargs` or by their own names. A call may replace any of
    them but `filter`, which it can only narrow. Tenant and roles are the store's.
    """

    model_config = ConfigDict(extra="forbid")

    search_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    #: The filter lives apart, because `configurable_fields` and copies replace `search_kwargs`.
    pinned_filter: Any = Field(default=None, repr=False)

    def __init__(self, **given: Any) -> None:
        options = dict(given.pop("search_kwargs", None) or {})
        filters = given.pop("filter", None), options.pop("filter", None)
        for name in given.keys() - type(self).model_fields.keys():
            if name in options:
                raise QueryError(f"{name!r} is given both by itself and in 'search_kwargs'.")
            options[name] = given.pop(name)
        refuse_unknown(options, search_options(given.get("search_type")))
        if type(options.get("score_threshold")) is int:  # The base class insists on a float.
            options["score_threshold"] = float(options["score_threshold"])
        given["pinned_filter"] = deepcopy(all_of(given.get("pinned_filter"), *filters))
        super().__init__(search_kwargs=options, **given)

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        with _context_of(config):
            return super().invoke(input, config, **kwargs)

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        with _context_of(config):
            return await super().ainvoke(input, config, **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self.vectorstore.search(query, self.search_type, **self._options(kwargs))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return await self.vectorstore.asearch(query, self.search_type, **self._options(kwargs))

    def _options(self, call: dict[str, Any]) -> dict[str, Any]:
        filter = all_of(self.pinned_filter, self.search_kwargs.get("filter"), call.get("filter"))
        options = self.search_kwargs | call | {"filter": filter}
        options.pop("verbose", None)  # It is for the callbacks, which have had it.
        return options
