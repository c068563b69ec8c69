"""A small builder of ONNX graphs, and the encoding of columns in one."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import AttributeProto, helper, numpy_helper

from automl.features.encoders import CategoryEncoder, ColumnEncoder, NumberEncoder
from automl.features.table_encoder import TableEncoder
from automl.schema.cells import BOOLEAN_WORDS, arrow_text
from automl.schema.columns import Column
from automl.schema.locale import Locale

ML = "ai.onnx.ml"
_OPSETS = {"": 17, ML: 3}
_IR_VERSION = 8
_LISTS = {
    "f": (AttributeProto.FLOATS, "floats"),
    "i": (AttributeProto.INTS, "ints"),
    "b": (AttributeProto.INTS, "ints"),
    "S": (AttributeProto.STRINGS, "strings"),
}
CONVERTIBLE_TYPES = ("number", "boolean", "category")
_UNSEEN = "a value that no table holds"
_MADE_UP_ROWS = 64

Feed = dict[str, np.ndarray]


def _binary(operator: str) -> Any:
    return lambda self, other: self.then(operator, other)


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. Its first axis is the rows."""

    graph: Graph
    name: str

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__, __pow__ = _binary("Div"), _binary("MatMul"), _binary("Pow")

    def then(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        return self.graph.node(operator, self, *others, **attributes)

    def cast(self, dtype: type = np.float64) -> Tensor:
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, columns: Any) -> Tensor:
        return self.then("Gather", np.asarray(columns, np.int64), axis=1)

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.then("Max", low).then("Min", high)

    def sum(self, axis: int = 1, keepdims: bool = True) -> Tensor:
        return self.then("ReduceSum", np.array([axis]), keepdims=int(keepdims))

    def missing(self) -> Tensor:
        return self.cast(np.float32).then("IsNaN")

    def replace(self, condition: Tensor, value: Any) -> Tensor:
        return condition.then("Where", value, self)

    def softmax(self) -> Tensor:
        return self.then("Softmax", axis=1)


class Graph:
    def __init__(self, reserved: list[str]) -> None:
        """Inner names differ from all that are `reserved`."""
        self.model = helper.make_model(
            helper.make_graph([], "automl", [], []),
            producer_name="automl-sweeper",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        )
        self._graph, self._prefix = self.model.graph, "_"
        while any(name.startswith(self._prefix) for name in reserved):
            self._prefix += "_"

    def input(self, name: str, dtype: type) -> Tensor:
        self._graph.input.append(_value_info(name, np.dtype(dtype), ["n", 1]))
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, dtype: Any, shape: list[Any]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
        self._graph.output.append(_value_info(name, np.dtype(dtype), shape))

    def node(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> Tensor:
        """The first result. Inputs that are no tensors become constants; Python's are float64."""
        names = [self._name(value) for value in inputs]
        outputs = [self._new_name() + f".{index}" for index in range(results)]
        node = self._graph.node.add(op_type=operator, input=names, output=outputs)
        node.domain = attributes.pop("domain", "")
        node.attribute.extend(_attribute(*each) for each in attributes.items())
        return Tensor(self, outputs[0])

    def join(self, blocks: list[Tensor]) -> Tensor:
        return blocks[0] if len(blocks) == 1 else self.node("Concat", *blocks, axis=1)

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self._graph.node) + len(self._graph.initializer)}"

    def _name(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return value.name
        typed = isinstance(value, np.ndarray | np.generic)
        name = self._new_name()
        array = np.asarray(value, None if typed else np.float64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _value_info(name: str, dtype: np.dtype, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _attribute(name: str, value: Any) -> AttributeProto:
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    # The helper would inspect each of a forest's million items in Python.
    kind, field = _LISTS[value.dtype.kind]
    items = (value.astype(int) if value.dtype == bool else value).tolist()
    return AttributeProto(name=name, type=kind, **{field: items})


def encode_columns(graph: Graph, encoding: TableEncoder, seen: Feed) -> Tensor:
    """The table encoder as a graph. `seen` gives the input types and the real rows' spellings."""
    columns, numbers = [], {}
    for column, encoder in zip(encoding.schema.columns, encoding.encoders, strict=True):
        if column.type == "number" and isinstance(encoder, NumberEncoder):
            kind = seen[column.name].dtype.type
            value = graph.input(column.name, kind)
            for marker in column.markers:
                value = value.replace(value.then("Equal", kind(marker)), kind(np.nan))
            numbers[column.name] = value
            if kind is np.float64:
                value = (value - encoder.origin).cast(np.float32)
        else:
            other = encoder.other_code if isinstance(encoder, CategoryEncoder) else np.nan
            spellings, codes = _lookup(column, encoder, seen[column.name], other)
            value = graph.input(column.name, object).then(
                "LabelEncoder",
                domain=ML,
                keys_strings=spellings,
                values_floats=codes,
                default_float=float(other),
            )
        columns.append(value)
        if isinstance(encoder, CategoryEncoder) and encoder.parts:
            known = value.replace(value.missing(), np.float32(len(encoder.levels))).cast(np.int64)
            with np.errstate(over="ignore"):
                parts = encoder.parts_by_code.T.astype(np.float32)
            columns.append(graph.node("Gather", parts, known).then("Flatten"))
    columns += [difference.cast(np.float32) for difference in encoding.subtract(numbers)]
    return finite(graph.join(columns))


def _lookup(
    column: Column, encoder: ColumnEncoder, seen: np.ndarray, other: float
) -> tuple[list[str], np.ndarray]:
    """Each level's usual spellings and their codes, since ONNX cannot trim or normalise text."""
    levels = encoder.codes if isinstance(encoder, CategoryEncoder) else [*BOOLEAN_WORDS, "0", "1"]
    spellings = {"", " ", *seen.ravel()}
    for level in map(str, levels):
        spellings |= {level, f" {level}", f"{level} ", f"{level}."}
        spellings |= {level.lower(), level.capitalize(), level.title(), level.upper()}
        spellings |= {f"{level}.0", f"{level}.00", f"{level}0", unicodedata.normalize("NFD", level)}
    ordered = pd.Series(sorted(spellings), dtype="str")
    locale = Locale(pd.DataFrame(), None)
    if isinstance(encoder, CategoryEncoder):
        codes = encoder.encode(column, ordered, locale)[0]
    else:
        codes = column.read(ordered, locale).values
    # Rare labels get the default, so they stay out. The runtime refuses an empty table.
    kept = ~np.isclose(codes, other, 0, 0, equal_nan=True) | (ordered == "").to_numpy()
    return ordered[kept].tolist(), codes[kept]


def feed_of(encoding: TableEncoder, table: pd.DataFrame, options: Any = None) -> Feed:
    """A table's cells, as a caller of the graph would pass them."""
    feed, locale = {}, Locale(table, options)
    columns, by_column = encoding.schema.columns, encoding.schema.cells(table)
    for column, encoder, cells in zip(columns, encoding.encoders, by_column, strict=True):
        if column.type == "number" and isinstance(encoder, NumberEncoder):
            precise = encoder.origin or column in encoding.subtracted.columns
            with np.errstate(over="ignore"):
                values = column.parse(cells, locale).astype(np.float64 if precise else np.float32)
        else:
            values = arrow_text(table[column.name]).fill_null("").to_numpy()
        feed[column.name] = values.reshape(-1, 1)
    return feed


def with_awkward_rows(encoding: TableEncoder, real: Feed) -> Feed:
    """The real rows, then made-up ones, then copies with missing, unseen and marked values."""
    random, feed = np.random.default_rng(0), {}
    for column, encoder in zip(encoding.schema.columns, encoding.encoders, strict=True):
        usual = [encoder.example(share) for share in random.random(_MADE_UP_ROWS)]
        if column.type == "number":
            odd = [np.nan, 0, 3 * max(usual), *column.markers]
        else:
            usual = ["" if value is None else str(value) for value in usual]
            odd = ["", _UNSEEN] if column.type == "category" else [""]
        cells = real[column.name]
        with np.errstate(over="ignore"):
            cells = np.append(cells, np.array(usual, cells.dtype))
            copies = cells[: 4 * _MADE_UP_ROWS].copy()
            changed = random.random(len(copies)) < 0.2
            copies[changed] = random.choice(np.array(odd, cells.dtype), changed.sum())
        feed[column.name] = np.concatenate([cells, copies, np.array(odd[:1], cells.dtype)])[:, None]
    return feed


def finite(x: Tensor) -> Tensor:
    """Infinite float32 values become missing."""
    return x.replace(x.then("IsInf"), np.float32(np.nan))
