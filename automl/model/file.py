"""The model file: saving, loading, and the checks that a loaded model has to pass.

LightGBM trusts its text format, and a slip there ends the process, so that is read strictly.
"""

import functools
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import AutoMLError, StorageError
from automl.families.tabular.lightgbm import Booster
from automl.families.tabular.trees import Trees
from automl.files import atomic_path
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member
from automl.storage.archive import components_in, damaged, read_archive, write_archive
from automl.storage.registry import allowed_settings

MODEL_FILE = "model.automl"
_LIBRARIES = ("automl-sweeper", "lightgbm", "numpy", "pandas", "scikit-learn")
_COUNT = r"\d{1,9}"
_WHOLE = r"-?\d{1,10}"
_REAL = r"-?(?:\d{1,20}(?:\.\d+)?|\d(?:\.\d+)?e(?:[+-][012]?\d\d|\+300|-3[012]\d)|inf|nan)"
_PER_NODE = {
    "split_feature": _WHOLE,
    "split_gain": _REAL,
    "threshold": _REAL,
    "decision_type": _WHOLE,
    "left_child": _WHOLE,
    "right_child": _WHOLE,
}
_PER_LEAF = {"leaf_value": _REAL, "leaf_weight": _REAL, "leaf_count": _WHOLE}
_STATISTICS = {"internal_value": _REAL, "internal_weight": _REAL, "internal_count": _WHOLE}


def _lists(fields: dict[str, str]) -> str:
    return "".join(rf"{name}=(?:{item}(?: {item})*)?\n" for name, item in fields.items())


_TREES = (
    rf"^(?:Tree={_COUNT}\nnum_leaves={_COUNT}\nnum_cat={_COUNT}\n"
    + _lists(_PER_NODE | _PER_LEAF | _STATISTICS)
    + f"(?:{_lists({'cat_boundaries': _WHOLE, 'cat_threshold': _WHOLE})})?"
    + rf"is_linear=0\nshrinkage={_REAL}\n\n\n)*$"
)
_HEAD = re.compile(
    rb"tree\nversion=v4\nnum_class=(?P<outputs>[1-9]\d{0,3})\n"
    rb"num_tree_per_iteration=(?P=outputs)\nlabel_index=0\nmax_feature_idx=(?P<last>\d{1,9})\n"
    rb"objective=(?:(?P<plain>regression|regression_l1|huber|fair|quantile|mape|poisson|gamma"
    rb"|tweedie|cross_entropy|binary(?= sigmoid:1\n))(?: sigmoid:1)?"
    rb"|multiclass num_class:(?P=outputs))\n"
    rb"feature_names=(?P<names>[\w ]+)\n(?:monotone_constraints=[-01 ]+\n)?"
    rb"feature_infos=[ -<>-~]+\ntree_sizes=(?P<sizes>[\d ]*)\n\n"
)
_TAIL = re.compile(
    rb"end of trees\n\nfeature_importances:\n(?:Column_\d+=\d+\n)*\nparameters:\n"
    rb"(?:\[\w+: [-+.,\w\[\]]*\]\n)*\nend of parameters\n\npandas_categorical:null\n"
)


@functools.cache
def _library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        # An MLflow model carries this package as plain code, which has no version.
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def model_file(path: Path | str) -> Path:
    """The file itself, or that of a run folder."""
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def save_model(model: Model, path: Path) -> None:
    manifest = {
        "libraries": _library_versions(),
        "members_with_training_rows": model.ensemble.members_with_training_rows,
        "model": model,
        "probe": model.self_test(),
    }
    with atomic_path(path) as partial:
        write_archive(partial, manifest)


def load_model(path: Path | str, trust: bool = False) -> Model:
    """Open a saved model.

    Parameters
    ----------
    path : str or Path
        A model file, or a run folder.
    trust : bool, default=False
        Allow custom estimators and metrics, which can run code that the file chooses.

    Returns
    -------
    Classifier, Regressor, Clusterer or Forecaster

    Examples
    --------
    >>> automl.load("churn.automl").predict("new.csv")
    """
    path = model_file(path)
    content = read_archive(path, "model", "libraries", "probe", trust=trust)
    model, expected, saved_with = content["model"], content["probe"], content["libraries"]
    if not isinstance(model, Model):
        raise StorageError(f"{path} does not hold a model.")
    try:
        check_components(model)
    except Exception as error:
        raise damaged(path, error) from error
    model.metadata.settings = allowed_settings(model.metadata.settings)
    if trust and ":" in str(metric := model.metadata.settings.get("metric")):
        model.custom_metrics = (str(metric),)
    fault = _self_test_fault(model, expected)
    if fault and saved_with == _library_versions():
        raise damaged(path, fault)
    if fault:
        raise StorageError(
            f"{path} does not work here as it did where it was saved: {fault}.\n"
            f"Unless it is damaged, install the versions that saved it: {str(saved_with)[:300]}"
        )
    return model


def _self_test_fault(model: Model, expected: np.ndarray) -> str | None:
    """Why the model fails its self-test, if it does."""
    try:
        outputs = model.self_test()
        # Another processor rounds differently, which shows most in values near zero.
        slack = 1e-4 * np.nanmax(np.abs(expected), initial=1e-2)
        agrees = outputs.shape == expected.shape and np.allclose(outputs, expected, 0, slack, True)
    except AutoMLError:
        raise
    except ModuleNotFoundError as error:
        raise StorageError(
            f"This model needs the package {error.name!r}. Install it, or the extra that brings it."
        ) from error
    except Exception as error:
        return f"it fails on its test rows ({type(error).__name__}: {str(error)[:200]})"
    return None if agrees else "it predicts differently for its test rows"


CATEGORICAL = 1  # the bit in `decision_type`


@dataclass
class BoosterText:
    """A booster's fields, each as one array over all its trees."""

    objective: str
    outputs: int
    lines: pa.Array

    def _field(self, name: str) -> pa.Array:
        lines = self.lines.filter(pc.starts_with(self.lines, f"{name}="))
        return pc.binary_replace_slice(lines, 0, len(name) + 1, "")

    def lengths(self, name: str) -> np.ndarray:
        field = self._field(name)
        return pc.count_substring(field, " ").to_numpy() + (pc.binary_length(field).to_numpy() > 0)

    def numbers(
        self, name: str, dtype: type = np.int64, trees: np.ndarray | None = None
    ) -> np.ndarray:
        field = self._field(name) if trees is None else self._field(name).filter(trees)
        items = pc.split_pattern(field.filter(pc.not_equal(field, "")), " ").flatten()
        return items.cast(pa.from_numpy_dtype(dtype)).to_numpy()


def read_booster(text: bytes) -> BoosterText:
    """Parse a LightGBM model's text. Raises ValueError unless LightGBM can use it safely."""
    head, end = _HEAD.match(text), text.rfind(b"end of trees\n")
    if head is None or not _TAIL.fullmatch(text, end):
        raise ValueError("a booster's header is not as LightGBM writes it")
    body = pa.array([text[head.end() : end]], pa.large_binary())
    _require(pc.match_substring_regex(body, _TREES)[0].as_py(), "trees")
    lines = pc.split_pattern(body.view(pa.large_string()), "\n").flatten()
    booster = BoosterText((head["plain"] or b"multiclass").decode(), int(head["outputs"]), lines)

    ends = np.cumsum(pc.binary_length(lines).to_numpy() + 1)
    opens = np.flatnonzero(pc.starts_with(lines, "Tree=").to_numpy(zero_copy_only=False))
    sizes = np.diff([0, *ends[opens[1:] - 1], ends[-1] - 1])[: len(opens)]
    _require(head["sizes"] == " ".join(map(str, sizes.tolist())).encode(), "tree sizes")
    columns = len(head["names"].split())
    _require(columns == int(head["last"]) + 1, "columns")
    _require(len(sizes) % booster.outputs == 0, "outputs")
    _require(booster.outputs == 1 or not head["plain"], "outputs")
    _check_trees(booster, columns)
    return booster


def _check_trees(booster: BoosterText, columns: int) -> None:
    leaves = booster.numbers("num_leaves")
    for name in _PER_NODE | _STATISTICS:
        _require((booster.lengths(name) == leaves - 1).all(), name)
    for name in _PER_LEAF:
        # A tree without a split has no weight.
        excused = (leaves == 1) & (name == "leaf_weight")
        _require(((booster.lengths(name) == leaves) | excused).all(), name)
    used = booster.numbers("split_feature")
    _require(((used >= 0) & (used < columns)).all(), "split_feature")

    # Each leaf, and each node but the root, is one earlier node's child: so these are trees.
    tree = np.repeat(np.arange(len(leaves)), leaves - 1)
    first = (np.cumsum(leaves - 1) - (leaves - 1))[tree]
    children = np.stack([booster.numbers("left_child"), booster.numbers("right_child")])
    later = (children > np.arange(len(tree)) - first) & (children < leaves[tree] - 1)
    _require((later | ((children < 0) & (~children < leaves[tree]))).all(), "children")
    slots = np.cumsum(2 * leaves)[tree] - leaves[tree] + children
    _require(np.bincount(slots.ravel()).max(initial=0) <= 1, "children")

    kinds = booster.numbers("decision_type")
    _require(((kinds >= 0) & (kinds < 16)).all(), "decision_type")
    _check_categories(booster, tree, kinds & CATEGORICAL > 0)


def _check_categories(booster: BoosterText, tree: np.ndarray, categorical: np.ndarray) -> None:
    sets = booster.numbers("num_cat")
    _require(np.array_equal(np.bincount(tree[categorical], minlength=len(sets)), sets), "num_cat")
    has_sets = sets > 0
    lines = pc.starts_with(booster.lines, "is_linear=").to_numpy(zero_copy_only=False)
    before = booster.lines.take(np.flatnonzero(lines) - 1)
    _require(np.array_equal(pc.starts_with(before, "cat_threshold="), has_sets), "num_cat")
    if not has_sets.any():
        return
    chosen = booster.numbers("threshold", np.float64, has_sets)[categorical[has_sets[tree]]]
    _require(((chosen >= 0) & (chosen < sets[tree[categorical]])).all(), "threshold")
    counts = sets[has_sets] + 1
    _require(np.array_equal(booster.lengths("cat_boundaries"), counts), "cat_boundaries")
    bounds, words = booster.numbers("cat_boundaries"), booster.lengths("cat_threshold")
    _require(((bounds >= 0) & (bounds <= np.repeat(words, counts))).all(), "cat_boundaries")
    _require(np.array_equal(bounds[np.cumsum(counts) - 1], words), "cat_threshold")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"a booster is malformed ({what})")


def _check_forest(trees: Trees) -> None:
    nodes = len(trees.children)
    per_node = (trees.columns, trees.thresholds, trees.missing_right)
    if trees.children.shape != (nodes, 2) or any(each.shape != (nodes,) for each in per_node):
        raise ValueError("a forest's arrays differ in length")
    for links in (trees.roots, trees.children):
        if links.size and not -len(trees.values) <= links.min() <= links.max() < nodes:
            raise ValueError("a tree leads to a node that does not exist")


def check_components(whole: Any) -> None:
    """Check every stored component. Raises ValueError, naming the first fault."""
    for component in components_in(whole):
        match component:
            case Booster(text=text):
                read_booster(text)
            case Trees():
                _check_forest(component)
            case Member() if not component.predictors or not 0 <= component.weight < np.inf:
                raise ValueError(f"the member {component.name!r} has no model or no valid weight")
            case Ensemble(members=members) if abs(sum(m.weight for m in members) - 1) > 1e-4:
                raise ValueError("the members' weights do not add up to 1")
