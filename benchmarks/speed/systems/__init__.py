"""Each system, set up as its documentation advises. A process imports only the one it measures."""

SYSTEMS = {
    "ours": "ours:Ours",
    "LanceDB": "lance:Lance",
    "Qdrant Edge": "qdrant:QdrantEdge",
    "zvec": "zvec:Zvec",
    "langchain-chroma": "chroma:LangChainChroma",
    "LlamaIndex Chroma": "chroma:LlamaIndexChroma",
}


class System:
    """Opens the store in a folder, or creates it. It is made from that folder and the workload.

    Every system has `add(batch)` and `dense(query)`. Where it can, it also has `hybrid`, `mmr`,
    `get`, `count`, `scan`, `facets`, `update` and `delete`, which take a query too. A search
    returns its top 10 as `{text: metadata}`, and `hybrid` fuses 50 of each leg by RRF.
    """

    #: The search parameters to choose from, cheapest first. `effort_name` says what they are.
    efforts = (None,)

    def variants(self):
        """Other ways to search, as `{(name, kind): search}`."""
        return {}

    def flush(self):
        """Make the writes so far durable."""

    def optimize(self):
        """Build the indexes after a bulk ingest."""

    def close(self):
        pass
