"""Sentence embeddings of free text, from a pretrained MiniLM on ONNX Runtime."""

import functools
import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from automl.errors import StorageError, require_extra
from automl.schema.cells import subsample
from automl.storage.archive import Component

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

EXTRA, MODULES = "text", ("onnxruntime", "tokenizers", "huggingface_hub")
FOLDER_VARIABLE = "AUTOML_TEXT_MODEL"
REPOSITORY, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
# With their SHA-256. Other weights need a new tag in the registry, since stored models read these.
FILES = {
    "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
DIMENSIONS = 384
_CHARACTERS_PER_TOKEN = 10  # ample
_TIMED_TEXTS = 40
# The report and the test scores need the same texts again.
CACHED_TEXTS = 50_000


@dataclass(frozen=True)
class SentenceEmbedder(Component):
    """Embeds the first `max_tokens` tokens of a text; with none, every text counts as empty."""

    max_tokens: int

    def encode(self, texts: Sequence[str]) -> csr_matrix:
        """Positive parts, then negative parts, so that learners can take them as term weights."""
        from scipy.sparse import csr_matrix

        starts = [text[: self.max_tokens * _CHARACTERS_PER_TOKEN] for text in texts]
        vectors = np.zeros((len(texts), DIMENSIONS), np.float32)
        if filled := [row for row, text in enumerate(starts) if text]:
            embed = functools.partial(_embed, _load(self.max_tokens))
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                vectors[filled] = list(pool.map(embed, (starts[row] for row in filled)))
        return csr_matrix(np.hstack([vectors, -vectors]).clip(0))

    def seconds(self, texts: Sequence[str]) -> float:
        """The time that `encode` would take, judged by a few of the texts."""
        _load(self.max_tokens)
        distinct, started = list(dict.fromkeys(texts)), time.monotonic()
        self.encode(sample := [distinct[i] for i in subsample(len(distinct), _TIMED_TEXTS)])
        return (time.monotonic() - started) * len(distinct) / len(sample)


@functools.lru_cache(CACHED_TEXTS)
def _embed(model: tuple[Any, Any], text: str) -> np.ndarray:
    # One text a call: the 8-bit scales are shared by a batch, and would tie its rows together.
    session, tokenizer = model
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    mean = session.run(None, feed)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


@functools.cache
def _load(max_tokens: int) -> tuple[Any, Any]:
    require_extra(EXTRA, "Embedding text", *MODULES)
    import onnxruntime
    from tokenizers import Tokenizer

    weights, vocabulary = map(_read, FILES)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tokenizer = Tokenizer.from_buffer(vocabulary)
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"]), tokenizer


def _read(name: str) -> bytes:
    from huggingface_hub import hf_hub_download

    folder = os.environ.get(FOLDER_VARIABLE)
    try:
        path = (
            Path(folder, name) if folder else hf_hub_download(REPOSITORY, name, revision=REVISION)
        )
        content = Path(path).read_bytes()
    except OSError as error:
        raise StorageError(
            f"Cannot get {name} of {REPOSITORY} from {folder or 'Hugging Face'}. "
            f"{FOLDER_VARIABLE} may name a folder that holds it."
        ) from error
    if hashlib.sha256(content).hexdigest() != FILES[name]:
        raise StorageError(f"{path} is not the file of {REPOSITORY} at revision {REVISION}.")
    return content
