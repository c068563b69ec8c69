"""Estimators that sleep, hang, crash or hog memory, for trying the engine against them."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Guesser(ClassifierMixin, BaseEstimator):
    """Predicts the class shares, after `trouble`. `tag` only makes configurations differ.

    `amount` is seconds a fit for "sleep", and megabytes for "hog". If `only_while` names a file,
    there is trouble only while that file exists.
    """

    def __init__(self, trouble="none", amount=0.0, only_while="", tag=0):
        self.trouble, self.amount, self.only_while, self.tag = trouble, amount, only_while, tag

    def fit(self, x, y):
        if not self.only_while or Path(self.only_while).exists():
            TROUBLES[self.trouble](self.amount)
        self.classes_, counts = np.unique(y, return_counts=True)
        self.shares_ = counts / counts.sum()
        return self

    def predict_proba(self, x):
        return np.tile(self.shares_, (len(x), 1))

    def predict(self, x):
        return self.classes_[self.predict_proba(x).argmax(axis=1)]


def hang(_):
    """In native code that keeps the interpreter's lock, where no Python thread can step in."""
    while True:
        ctypes.PyDLL(None).sleep(1000)


def hog(megabytes):
    held = np.ones(int(megabytes * 2**20), np.uint8)
    time.sleep(1000)
    return held


TROUBLES = {
    "none": lambda _: None,
    "sleep": time.sleep,
    "hang": hang,
    "hog": hog,
    "crash": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda _: sys.exit(3),
    "raise": lambda _: 1 / 0,
}
