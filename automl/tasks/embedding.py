"""Decides whether a table's text gets sentence embeddings, and how much of each text."""

import importlib.util
import math

import pandas as pd

from automl.errors import Finding, StorageError, listing
from automl.features.encoders import texts
from automl.features.sentences import CACHED_TEXTS, MODULES, SentenceEmbedder
from automl.features.table_encoder import TableEncoder
from automl.settings import Settings

# From the longest down; fewer tokens say too little.
TOKENS = (128, 64, 32)
BUDGET_SHARE = 0.5


def with_embeddings(
    encoder: TableEncoder, tables: list[pd.DataFrame], settings: Settings
) -> tuple[TableEncoder, list[Finding]]:
    """`tables` are all that the sweep will encode."""
    names = [column.name for column in encoder.schema.columns if column.type == "text"]
    if not names or settings.embeddings == "never":
        return encoder, []
    if settings.embeddings == "always":
        return encoder.embedding(names, SentenceEmbedder(TOKENS[0])), []
    # A trial's latency does not count the encoder's.
    if settings.max_latency_ms or not all(map(importlib.util.find_spec, MODULES)):
        return encoder, []
    reason = "They would take too long; a longer --time-budget or --embeddings always adds them."
    if sum(map(len, tables)) * len(names) <= CACHED_TEXTS:
        cells = [text for table in tables for name in names for text in texts(table[name])]
        try:
            for embedder in map(SentenceEmbedder, TOKENS):
                if embedder.seconds(cells) <= BUDGET_SHARE * (settings.budget or math.inf):
                    return encoder.embedding(names, embedder), []
        except StorageError as error:
            reason = str(error)
    else:
        reason = f"It has over {CACHED_TEXTS:,} texts; --embeddings always adds them."
    return encoder, [
        Finding("text", names, f"No sentence embeddings for {listing(names)}. {reason}")
    ]
