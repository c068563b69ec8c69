"""The `kernel` decorator, which compiles a function that is written with `ir.Builder`."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

_compiling = threading.Lock()
# Calls through ctypes release the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


@dataclass(frozen=True, eq=False)
class Processor:
    name: str
    features: str  # in LLVM's form: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def lanes(self) -> int:
        """How many float32 values a vector register holds."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    def machine(self) -> TargetMachine:
        from llvmlite import binding

        target = binding.Target.from_triple(binding.get_process_triple())
        return target.create_target_machine(self.name, self.features, jit=True)


@functools.cache
def processor() -> Processor:
    """This processor, without AVX-512 if NumPy is told not to use it."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    simd = np.show_config("dicts")["SIMD Extensions"]
    if not {"X86_V4", "AVX512_SKX"} & {*simd["baseline"], *simd.get("found", ())}:
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    return Processor(binding.get_host_cpu_name(), features.flatten())


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Call the result with contiguous arrays and whole numbers, then keywords.

    `function(builder, *arguments, **keywords)` runs once for each mix of array types and keyword
    values, to write the code. It gets `ir.Array` and `ir.Value` for the arguments.
    """
    compiled: dict[Any, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> None:
        kinds: list[Any] = []
        words: list[int] = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                if not argument.flags.c_contiguous:
                    raise ValueError(f"{function.__name__} takes contiguous arrays")
                kinds.append((argument.dtype, argument.ndim))
                words += argument.ctypes.data, *argument.shape
            else:
                kinds.append(None)
                words.append(argument)
        if (key := (processor(), *kinds, *keywords.items())) not in compiled:
            with _compiling:
                if key not in compiled:
                    compiled[key] = _compile(functools.partial(function, **keywords), kinds)
        compiled[key](struct.pack(f"{len(words)}q", *words))

    return call


def _compile(function: Callable[..., None], kinds: list[Any]) -> Any:
    from llvmlite import binding

    from automl.compiled.ir import write_function

    module = binding.parse_assembly(write_function("kernel", function, kinds, processor()))
    machine = processor().machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The kernels are vectorised by hand, so they need few of LLVM's passes.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    native: Any = _SIGNATURE(engine.get_function_address("kernel"))
    native.engine = engine  # which owns the code
    return native
