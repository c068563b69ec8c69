"""Builds an ONNX graph with the operators of Python, so that converters read like NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS = {"": 17, ML: 3}
_IR_VERSION = 8
_LISTS = {
    "f": (AttributeProto.FLOATS, "floats"),
    "i": (AttributeProto.INTS, "ints"),
    "b": (AttributeProto.INTS, "ints"),
    "S": (AttributeProto.STRINGS, "strings"),
}


def _binary(operator: str) -> Any:
    return lambda self, other: self.then(operator, other)


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. Its first axis is the rows."""

    graph: "Graph"
    name: str

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__, __pow__ = _binary("Div"), _binary("MatMul"), _binary("Pow")

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def cast(self, dtype: type = np.float64) -> "Tensor":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, columns: Any) -> "Tensor":
        return self.then("Gather", np.asarray(columns, np.int64), axis=1)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.then("Max", low).then("Min", high)

    def sum(self, axis: int = 1, keepdims: bool = True) -> "Tensor":
        return self.then("ReduceSum", np.array([axis]), keepdims=int(keepdims))

    def missing(self) -> "Tensor":
        return self.cast(np.float32).then("IsNaN")

    def replace(self, condition: "Tensor", value: Any) -> "Tensor":
        return condition.then("Where", value, self)

    def softmax(self) -> "Tensor":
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
