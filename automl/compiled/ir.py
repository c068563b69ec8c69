"""Numbers, vectors, arrays and loops that read like NumPy's, but write LLVM IR."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

if TYPE_CHECKING:
    from automl.compiled.jit import Processor

_POINTER = ir.PointerType()
_MAX_SHUFFLES = 16
_INT32 = ir.IntType(32)


def _type(dtype: Any, lanes: int = 0) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        scalar = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        scalar = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(scalar, lanes) if lanes else scalar


def _operator(signed: str, real: str = "", unsigned: str = "") -> Callable[..., Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self.k.alike(self, other)
        name = {"f": real, "u": unsigned or signed}.get(left.dtype.kind, signed)
        return Value(self.k, getattr(self.k.code, name)(left.ir, right.ir), left.dtype)

    return apply


def _comparison(sign: str) -> Callable[..., Any]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self.k.alike(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(left.dtype.kind, "icmp_unsigned")
        return Value(self.k, getattr(self.k.code, name)(sign, left.ir, right.ir), np.dtype(bool))

    return apply


@dataclass(eq=False)
class Value:
    """A number, or a vector of them. A number that meets a vector takes its type and length."""

    k: Builder
    ir: Any
    dtype: np.dtype

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr", unsigned="lshr")
    __lt__, __gt__, __ge__, __eq__ = map(_comparison, ["<", ">", ">=", "=="])

    def __neg__(self) -> Value:
        return Value(self.k, self.k.code.fneg(self.ir), self.dtype)

    def __invert__(self) -> Value:
        return Value(self.k, self.k.code.not_(self.ir), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known while it is written: use `when`.")

    @property
    def lanes(self) -> int:
        return getattr(self.ir.type, "count", 0)

    def isnan(self) -> Value:
        return ~(self == self)

    def any(self) -> Value:
        bits = self.k.code.bitcast(self.ir, ir.IntType(self.lanes))
        return Value(self.k, self.k.code.icmp_unsigned("!=", bits, bits.type(0)), self.dtype)

    def astype(self, dtype: Any) -> Value:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        wider = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f":
            name = "fptosi" if new.kind != "f" else "fpext" if wider else "fptrunc"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if old.kind == "i" else "zext"
        return Value(self.k, getattr(self.k.code, name)(self.ir, _type(new, self.lanes)), new)

    def view(self, dtype: Any) -> Value:
        """The same bits, as another type of the same size."""
        cast = self.k.code.bitcast(self.ir, _type(dtype, self.lanes))
        return Value(self.k, cast, np.dtype(dtype))

    def clip(self, low: Any, high: Any) -> Value:
        """NaN becomes `low`."""
        raised = self.k.where(self > low, self, low)
        return self.k.where(raised < high, raised, high)


@dataclass
class Array:
    """A contiguous array. Too few indices give the rest of it; a vector of indices gathers."""

    k: Builder
    pointer: Any
    dtype: np.dtype
    shape: Sequence[Any]

    @property
    def flat(self) -> Array:
        return Array(self.k, self.pointer, self.dtype, [None])

    def at(self, index: Any) -> Array:
        """The array from `index` on, along its first axis. Its `shape` stays."""
        offset = self.k.full(index, np.int64)
        for size in self.shape[1:]:
            offset = offset * size
        pointer = self.k.code.gep(self.pointer, [offset.ir], source_etype=_type(self.dtype))
        return Array(self.k, pointer, self.dtype, self.shape)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1:] if index[2:] else index[1]]
        if self.shape[1:]:
            return Array(self.k, self.at(index).pointer, self.dtype, self.shape[1:])
        if not getattr(index, "lanes", 0):
            return self.vector(index, 0)
        code = self.k.code
        found = ir.Constant(_type(self.dtype, index.lanes), ir.Undefined)
        for lane in map(_INT32, range(index.lanes)):
            item = self[Value(self.k, code.extract_element(index.ir, lane), index.dtype)]
            found = code.insert_element(found, item.ir, lane)
        return Value(self.k, found, self.dtype)

    def vector(self, start: Any, lanes: int) -> Value:
        kind, pointer = _type(self.dtype, lanes), self.at(start).pointer
        loaded = self.k.code.load(pointer, align=self.dtype.itemsize, typ=kind)
        return Value(self.k, loaded, self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        """A vector fills the places from `index` on."""
        *outer, last = index if isinstance(index, tuple) else (index,)
        row = self[tuple(outer) if outer[1:] else outer[0]] if outer else self
        item = self.k.full(value, self.dtype)
        self.k.code.store(item.ir, row.at(last).pointer, align=self.dtype.itemsize)


class Variable:
    """A value that a loop or a branch changes. It ends up in registers."""

    def __init__(self, initial: Value) -> None:
        self._k, self._dtype = initial.k, initial.dtype
        with self._k.code.goto_entry_block():
            self._slot = self._k.code.alloca(initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._k, self._k.code.load(self._slot), self._dtype)

    def set(self, value: Any) -> None:
        self._k.code.store(self._k.full(value, self._dtype).ir, self._slot)


class Builder:
    """Writes the body of a kernel. A plain Python loop in a kernel is unrolled."""

    def __init__(self, code: ir.IRBuilder, processor: Processor) -> None:
        self.code, self.processor = code, processor

    def full(self, value: Any, dtype: Any, lanes: int = 0) -> Value:
        """A Python number or a `Value` as `dtype`, repeated if `lanes` are given."""
        dtype = np.dtype(dtype)
        if not isinstance(value, Value):
            value = Value(self, _type(dtype)(dtype.type(value).item()), dtype)
        value = value.astype(dtype)
        if value.lanes or not lanes:
            return value
        empty = ir.Constant(_type(dtype, 1), ir.Undefined)
        single = self.code.insert_element(empty, value.ir, _INT32(0))
        return Value(self, self._shuffle(single, single, [0] * lanes), dtype)

    def _shuffle(self, first: Any, second: Any, order: Sequence[int]) -> Any:
        kind = ir.VectorType(_INT32, len(order))
        return self.code.shuffle_vector(first, second, kind(list(order) if any(order) else None))

    def alike(self, *values: Any) -> list[Value]:
        known = [value for value in values if isinstance(value, Value)]
        lanes = max(value.lanes for value in known)
        dtype = np.result_type(*(value.dtype for value in known if value.lanes == lanes))
        return [self.full(value, dtype, lanes) for value in values]

    def variable(self, initial: Any, dtype: Any = np.int64, lanes: int = 0) -> Variable:
        return Variable(self.full(initial, dtype, lanes))

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        yes, no = (self.full(each, each.dtype, condition.lanes) for each in self.alike(yes, no))
        return Value(self, self.code.select(condition.ir, yes.ir, no.ir), yes.dtype)

    def minimum(self, first: Value, second: Any) -> Value:
        return self.where(first < second, first, second)

    def math(self, name: str, *arguments: Any) -> Value:
        """One of LLVM's functions of real numbers, such as sqrt or fmuladd."""
        first, *_ = values = self.alike(*arguments)
        suffix = f"v{first.lanes}" * bool(first.lanes) + f"f{8 * first.dtype.itemsize}"
        result = self._call(f"llvm.{name}.{suffix}", [value.ir for value in values])
        return Value(self, result, first.dtype)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        module, kind = (
            self.code.module,
            ir.FunctionType(arguments[0].type, [a.type for a in arguments]),
        )
        return self.code.call(
            module.globals.get(name) or ir.Function(module, kind, name), arguments
        )

    def take(self, table: Array, index: Value, size: Any) -> Value:
        """`table[index]` for 32-bit items and `index < size`, which is quick for small tables.

        x86 shuffles registers faster than it gathers. It reads up to 15 items past `size`.
        """
        lanes = self.processor.lanes
        if lanes == 4:
            return table[index]
        name = "llvm.x86." + ("avx512.permvar.si.512" if lanes == 16 else "avx2.permd")

        def shuffled(start: Any) -> Value:
            items = table.vector(start, lanes).view(np.int32).ir
            spans = [range(first, first + lanes) for first in range(0, index.lanes, lanes)]
            parts = [self._call(name, [items, self._shuffle(index.ir, index.ir, s)]) for s in spans]
            while len(parts) > 1:
                both = range(2 * parts[0].type.count)
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [self._shuffle(low, high, both) for low, high in pairs]
            return Value(self, parts[0], np.dtype(np.int32)).view(table.dtype)

        found = Variable(shuffled(0))
        with self.when(large := size > _MAX_SHUFFLES * lanes):
            found.set(table[index])
        for start in self.range(lanes, size * ~large, lanes):
            found.set(self.where(index >= start, shuffled(start), found.get()))
        return found.get()

    def when(self, condition: Value) -> Any:
        """A `with` block that runs if the condition holds."""
        return self.code.if_then(condition.ir)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = (self.code.append_basic_block() for _ in range(3))
        self.code.branch(test)
        self.code.position_at_end(test)
        self.code.cbranch(condition().ir, body, end)
        self.code.position_at_end(body)
        yield
        self.code.branch(test)
        self.code.position_at_end(end)

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """A loop in the kernel. Its body is written once."""
        counter = self.variable(start)
        with self.repeat_while(lambda: counter.get() < stop):
            yield (index := counter.get())
            counter.set(index + step)


def write_function(
    name: str, body: Callable[..., None], kinds: Sequence[Any], processor: Processor
) -> str:
    """A function of a list of 64-bit words: each number, and each array's address and shape."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_POINTER]), name)
    k = Builder(ir.IRBuilder(function.append_basic_block()), processor)
    start = function.append_basic_block()
    k.code.branch(start)  # the first block is kept for variables
    k.code.position_at_end(start)
    listed = Array(k, function.args[0], np.dtype(np.int64), [None])
    words = map(listed.__getitem__, range(2**31))

    def argument(kind: Any) -> Any:
        if kind is None:
            return next(words)
        pointer = k.code.inttoptr(next(words).ir, _POINTER)
        return Array(k, pointer, kind[0], [next(words) for _ in range(kind[1])])

    body(k, *map(argument, kinds))
    k.code.ret_void()
    return str(module)
