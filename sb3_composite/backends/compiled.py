"""A back end that traces a function, with its backward pass and optimizer step, and compiles it to C++ for the CPU.

Each compiled function is a shared library in PyTorch's compilation cache, named after a hash of its graph.
"""

import hashlib
import operator
import platform
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock
from torch import Tensor

from sb3_composite.backends import torch_internals
from sb3_composite.backends.base import Backend, TensorFunction, Tensors
from sb3_composite.backends.recorded import RecordedFunction

#: After this many functions, a callback is evidently changing the networks often. Each further function is then
#: compiled only when it has stayed valid for ``DEFERRED_CALLS`` calls.
MAX_IMMEDIATE_FUNCTIONS = 12
DEFERRED_CALLS = 10_000
#: A product with a dimension of at most this size is cheaper as a fused loop than as a call of the BLAS library.
MAX_INLINED_DIMENSION = 1

_INDUCTOR_OPTIONS = {
    "pattern_matcher": False,
    "fallback_random": True,
    "size_asserts": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
}
#: Tracing and Inductor keep process-wide state.
_COMPILE_LOCK = threading.Lock()


@cache
def can_compile() -> bool:
    return torch_internals.has_cpp_compiler()


class CompiledBackend(Backend):
    skips_python = compiles = True

    def __init__(self, device: th.device) -> None:
        super().__init__(device)
        self._function_count = 0

    def prepare(self, function: TensorFunction, state: list[Tensor]) -> TensorFunction:
        self._function_count += 1
        return CompiledFunction(function, state, DEFERRED_CALLS * (self._function_count > MAX_IMMEDIATE_FUNCTIONS))


class CompiledFunction:
    """:param deferred_calls: How many calls run uncompiled first."""

    def __init__(self, function: TensorFunction, state: list[Tensor], deferred_calls: int) -> None:
        self._function, self._state, self._deferred_calls = function, state, deferred_calls
        self._uncompiled = RecordedFunction(function, th.device("cpu"))
        self.library_path: Path | None = None

    def __call__(self, inputs: Tensors) -> Tensors:
        if self._deferred_calls == 0:
            self._try_to_compile(inputs)
        self._deferred_calls -= 1
        if self.library_path is None:
            return self._uncompiled(inputs)
        results = self._run([*(inputs[name].contiguous() for name in self._input_names), *self._used_state])
        return dict(zip(self._output_names, results, strict=True))

    def _try_to_compile(self, inputs: Tensors) -> None:
        with _COMPILE_LOCK:
            try:
                graph, arguments = self._trace(inputs)
                path = _build_library(graph, arguments)
                self._run, self.library_path = torch_internals.load_library(path), path
            except Exception as error:  # Inductor has no base class for its errors, and none of them is fatal here.
                warnings.warn(f"The update could not be compiled, so it runs uncompiled: {error}", stacklevel=2)

    def _trace(self, inputs: Tensors) -> tuple[th.fx.GraphModule, list[Tensor]]:
        """The graph, and the tensors that it takes. The state and the global generator are left as they were."""
        names, state = list(inputs), self._state

        def call_with_list(*tensors: Tensor) -> tuple[Tensor, ...]:
            outputs = self._function(dict(zip(names, tensors, strict=False)))
            self._output_names = list(outputs)
            return tuple(outputs.values())

        arguments = [*(tensor.clone(memory_format=th.contiguous_format) for tensor in inputs.values()), *state]
        saved = [tensor.detach().clone() for tensor in state]
        try:
            with th.random.fork_rng(devices=[]):
                graph = torch_internals.trace_graph(call_with_list, arguments, _DECOMPOSITIONS)
        finally:
            for tensor, value in zip(state, saved, strict=True):
                tensor.detach().copy_(value)

        # Every argument costs time at each call.
        graph.graph.eliminate_dead_code()
        placeholders = graph.graph.find_nodes(op="placeholder")
        is_used = [bool(node.users) for node in placeholders]
        for node in placeholders:
            if not node.users:
                graph.graph.erase_node(node)
        graph.graph.set_codegen(th.fx.graph.CodeGen())
        graph.recompile()
        self._input_names = list(compress(names, is_used))
        used_arguments = [tensor.detach() for tensor in compress(arguments, is_used)]
        self._used_state = used_arguments[len(self._input_names) :]
        return graph, used_arguments


def _decompose_mm(left: Tensor, right: Tensor) -> Any:
    if min(*left.shape, right.shape[1]) > MAX_INLINED_DIMENSION:
        return NotImplemented
    return (left[:, None, :] * right.T).sum(dim=-1)


def _decompose_addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """The bias is then added in the loop that follows, and not copied into the output beforehand."""
    return left @ right + bias if beta == alpha == 1 else NotImplemented


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    th.ops.aten.mm.default: _decompose_mm,
    th.ops.aten.addmm.default: _decompose_addmm,
}


def _describe_processor() -> str:
    """The code is compiled for this processor's instruction set, and a cache directory may be shared."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def _build_library(graph: th.fx.GraphModule, arguments: list[Tensor]) -> Path:
    """The cached library for a graph. Processes that need the same one wait for the first to compile it."""
    description = [
        graph.code,
        [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in arguments],
        [operator.attrgetter(node.target)(graph).tolist() for node in graph.graph.find_nodes(op="get_attr")],
        (th.__version__, th.get_num_threads(), th.backends.cpu.get_cpu_capability(), _describe_processor()),
        _INDUCTOR_OPTIONS,
    ]
    directory = torch_internals.get_compile_cache_directory() / "sb3-composite"
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{hashlib.sha256(repr(description).encode()).hexdigest()[:32]}.so"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            print(
                "sb3_composite: compiling a part of the training step. Later runs reuse it.",
                file=sys.stderr,
                flush=True,
            )
            with (
                tempfile.TemporaryDirectory(dir=directory) as build_directory,
                th.no_grad(),
                warnings.catch_warnings(),
                th.random.fork_rng(devices=[]),
            ):
                warnings.simplefilter("ignore", FutureWarning)  # About PyTorch's own internals.
                torch_internals.compile_library(graph, arguments, Path(build_directory, path.name), _INDUCTOR_OPTIONS)
                Path(build_directory, path.name).replace(path)
    return path
