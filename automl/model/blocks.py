"""Predicts a batch a block at a time, on all cores."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from automl.data.features import Features
from automl.runtime import limited_threads

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# Recipes and members make temporaries of a few kilobytes a row.
_MOST_ROWS_AT_ONCE = 50_000
_LEAST_BLOCK_ROWS = 128
# BLAS has one thread count for the whole process, so only one batch at a time may change it.
_using_all_cores = threading.Lock()


def in_parallel(predict: Callable[[Features], np.ndarray], features: Features) -> np.ndarray:
    """On Arrow's number of threads, which follows OMP_NUM_THREADS. The learners free the GIL."""
    if len(features) < 2 * _LEAST_BLOCK_ROWS:
        return predict(features)
    threads = min(pa.cpu_count(), len(features) // _LEAST_BLOCK_ROWS)
    rounds = -(-len(features) // _MOST_ROWS_AT_ONCE)
    size = -(-len(features) // (threads * rounds))
    blocks = [features.take(slice(start, start + size)) for start in range(0, len(features), size)]
    if threads == 1 or not _using_all_cores.acquire(blocking=False):
        return np.concatenate(list(map(predict, blocks)))
    try:
        with limited_threads(_blas(), 1), ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(predict, blocks)))
    finally:
        _using_all_cores.release()


@functools.cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
