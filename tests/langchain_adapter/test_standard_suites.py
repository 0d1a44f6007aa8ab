"""LangChain's own conformance suites, with no test overridden."""

import pytest
from langchain_tests import integration_tests, unit_tests

from langchain_semantic_retriever import SemanticFieldRetriever, SemanticFieldStore


class TestVectorStore(integration_tests.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return SemanticFieldStore(embedding=self.get_embeddings())


class WithStore:
    @pytest.fixture(autouse=True)
    def _store(self, store):
        self.store = store


class TestRetriever(WithStore, integration_tests.RetrieversIntegrationTests):
    retriever_constructor = SemanticFieldRetriever
    retriever_query_example = "refund"

    @property
    def retriever_constructor_params(self):
        return {"vectorstore": self.store}


class WithTool(WithStore):
    tool_invoke_params_example = {"query": "refund", "lang": "en"}

    @property
    def tool_constructor(self):
        return self.store.as_tool(filterable=["lang"])


class TestToolUnit(WithTool, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(WithTool, integration_tests.ToolsIntegrationTests):
    pass
