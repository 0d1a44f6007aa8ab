"""The dense leg. A plan finds its candidates; their scores are the same on either plan."""

import numpy as np

from semantic_retriever.chroma.mirror import Mirror
from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.ledger.rows import Passages
from semantic_retriever.search import plans
from semantic_retriever.search.leg import Scale, SearchContext, leaders, look_up
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.similarity import Similarity
from semantic_retriever.segments.vectors import Vectors

#: Against 1 for the best keyword match. Ranking changes little between 1.5 and 2.
_WEIGHT = 1.6
_SAMPLE = 128
_BLOCK = 4096
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class DenseLeg:
    def __init__(self, ground: SearchContext, query: LegQuery, mirror: Mirror) -> None:
        assert query.layer.fingerprint and not isinstance(query.embedding, dict)
        self.query = query
        self.plan = "exact"
        self._ground = ground
        self._mirror = mirror
        self._layout = ground.view.layout(query.layer)
        self._similarity = Similarity(query.embedding, query.layer.fingerprint.space)
        #: The cosines of the items that were last scored.
        self.cosines: Floats = np.zeros(0, np.float32)

    def top(self, depth: int) -> Ints:
        ground, layer = self._ground, self.query.layer
        view, request = ground.view, ground.request
        rows = self._layout.spread(ground.selected)
        wanted = request.plan == "chroma" or (
            request.plan == "auto" and plans.prefers_chroma(view, layer, rows)
        )
        keep = not wanted and view.vectors_fit(layer)
        # Only in cosine space are the nearest passages sure to be the ones over a threshold.
        nearest_suffice = not request.min_relevance or self._similarity.space == "cosinesimil"
        if nearest_suffice and wanted:
            listed = plans.shortlist(
                self._mirror, ground, layer, self._similarity.vector, rows, depth
            )
            if listed is not None:
                rows, self.plan = listed, "chroma"
        if nearest_suffice and keep and plans.worth_rounding(self._similarity, rows):
            rows = self._contenders(rows, depth)
        items, scores = plans.scan(
            view, layer, self._similarity, rows, request.min_relevance, keep=keep
        )
        if ground.by_document:
            items, scores = self._layout.best(items, scores)
        items = leaders(items, scores, depth, self._similarity.slack(scores))
        # Final scores settle near ties, so the candidates do not depend on how they were found.
        return items if len(items) <= depth else leaders(items, self.score(items), depth)

    def score(self, items: Ints) -> Floats:
        view, layout = self._ground.view, self._layout
        rows = layout.rows(items) if self._ground.by_document else items
        scores, cosines = np.empty((2, len(rows)), np.float32)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            vectors = Vectors.of(view.vectors_at(self.query.layer, rows[block]))
            scores[block], cosines[block] = self._similarity.measure(vectors)
        if self._ground.by_document and not layout.one_each:
            scores, cosines = (look_up(*layout.best(rows, one), items) for one in (scores, cosines))
        self.cosines = cosines
        return scores

    def scale(self, best: float) -> Scale:
        """From 0 for the scope's average passage to `_WEIGHT` for one identical to the query.

        A model that finds everything about equally similar therefore moves the ranking little.
        """
        ground = self._ground
        sample = ground.view.remember((ground.scope_key, self.query.layer.id), self._sample)
        scores, cosines = (one.astype(np.float64) for one in self._similarity.measure(sample))
        slope = _WEIGHT / max(1e-3, 1 - cosines.sum() / len(cosines))
        if self._similarity.space != "cosinesimil":
            slope *= max(1e-3, cosines.std()) / (scores.std() or abs(best) or 1)
        return Scale(scores.sum() / len(scores), slope)

    def passage_scores(self, passages: Passages, score: float) -> Floats:
        return self._similarity.measure(Vectors.of(passages.matrix()))[0]

    def _contenders(self, rows: Mask, depth: int) -> Mask:
        """Leaves out the rows that cannot reach the lowest score of `depth` promising items."""
        ground = self._ground
        listed, ceilings = plans.ceilings(ground.view, self.query.layer, self._similarity, rows)
        items = self._layout.best(listed, ceilings) if ground.by_document else (listed, ceilings)
        scores = self.score(leaders(*items, depth))
        contending = np.zeros_like(rows)
        contending[listed[ceilings >= scores.min() - self._similarity.slack(scores)]] = True
        return contending

    def _sample(self) -> Vectors:
        """Passages of the scope, drawn by hash, so that nothing outside it sways the draw."""
        view, layout = self._ground.view, self._layout
        rows = np.flatnonzero(layout.spread(self._ground.visible))
        if len(rows) > _SAMPLE:
            hashes = np.concatenate([segment.id_hashes for segment in view.roster.segments])
            lots = hashes.take(layout.owners(rows))
            if not layout.one_each:
                lots += layout.ordinals(rows).astype(np.uint64) * _GOLDEN
            rows = rows[lots < np.partition(lots, _SAMPLE)[_SAMPLE]]
        return Vectors.of(view.vectors_at(self.query.layer, rows))
