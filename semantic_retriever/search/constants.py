"""Every tuned number of the ranking. docs/ranking.md explains the formula that they belong to."""

K1, B = 1.2, 0.75  # BM25, as Lucene has it.

# In the default fusion a dense leg counts from 0, for the scope's average passage, to 1.
#: BM25 as a share of the query's highest possible score. It is never scaled to the best match,
#: which would lift a weak match to the top.
KEYWORD = 0.3
#: A sparse model's score, divided by the sum of the query's weights.
SPARSE = 1.0
#: The share of the query that the best sentence holds, squared.
SENTENCE = 0.2
#: The share of the query's adjacent words that are adjacent in the passage too.
PAIRS = 0.2
#: How far the best sentence's words are rarer together than one passage in the scope. Short
#: texts share rare words with a long question by chance, so it needs this mean length.
RARITY, LEAST_WORDS_FOR_RARITY = 0.05, 40
#: The query's codes and quoted phrases. Models hardly tell one code from another.
EXACT = 0.6
#: A code that only one of the best passages has names that passage, so it counts this many times.
SOLE_HOLDER = 3
#: A synonym counts for less than the word, so that the word itself ranks first.
SYNONYM = 0.5

#: The best candidates get the bonuses above, and so do the keyword leg's best.
RESCORED, RESCORED_BY_KEYWORD = 20, 5
#: Of each of those documents, this many of the best passages do.
CONTENDERS = 3

#: A small tenant cannot tell which words are common, so a word's weight also has a prior. It falls
#: from 1 to its least between these two frequencies in the language, in log10 a billion words.
PRIOR_FREQUENCIES, LEAST_PRIOR = (5.3, 6.5), 0.02
#: Above this frequency are words such as "it", "us" and "who".
COMMON_WORD = 5.5

#: The average passage is that of a sample. A text on nothing in particular joins it this many
#: times, since in a tiny tenant the answer itself would be most of the average.
SAMPLE, UNRELATED_TEXTS = 256, 4
#: In a tenant on one subject every passage is near the answer. So the average counts as no nearer
#: than this share of the way from that text to the query.
NEAREST_AVERAGE = 0.35

#: The fused scores at which `relevance` is 0.5, with a model's leg and with keywords alone.
HALF_RELEVANT, HALF_RELEVANT_BY_KEYWORD = 0.5, 0.12
#: Fewer passages give an unrelated question fewer chances. So the first of those is lower in a
#: small scope: this much for one passage, and the second number more for each unit of ln N.
HALF_RELEVANT_OF_ONE, CHANCE = 0.22, 0.045
#: OpenSearch's fusions look at no sentences, so in their `relevance` BM25 counts this many times.
KEYWORD_WITHOUT_BONUSES = 3.0

#: The oldest documents keep this share of their score, so a new one still has to be relevant.
RECENCY_FLOOR = 0.5

#: A model that cannot read the query counts this much, so it still orders what no keyword matches.
#: In Latin letters it at least knows the names and many of the roots.
ILLITERATE, ILLITERATE_IN_LATIN = 0.005, 0.1
