"""The CPU's counterpart of a CUDA graph: record the kernels that a function calls, then call just those again.

A replay runs the same kernels on the same numbers, so it gives the same bits. What it leaves out is all that surrounds
them: modules, autograd, ``vmap``, views and allocation, which are most of the time of a small network's update.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch as th
from torch import Tensor, UntypedStorage

from sb3_composite.backends.torch_internals import OpOverload, TorchDispatchMode, get_arguments, get_kernel, is_mutating

#: Recording keeps every intermediate result alive. Beyond this, kernels take the time and a replay would gain nothing.
MAX_BYTES = 48 << 20
_UNREPEATABLE = {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape}


@cache
def _find_out_variant(operator: OpOverload) -> OpOverload | None:
    """The overload with the same arguments that writes its one result to ``out``."""
    # A loss's variant uses its output as scratch space of another shape.
    if is_mutating(operator) or operator.overloadpacket.__name__.endswith("_loss"):
        return None
    signature = [(argument.name, argument.type) for argument in get_arguments(operator)]
    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        *arguments, last = get_arguments(variant) or [None]
        if last is not None and last.is_out and [(argument.name, argument.type) for argument in arguments] == signature:
            return variant
    return None


def _list_tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for entry in value for tensor in _list_tensors(entry)]
    return [value] if isinstance(value, Tensor) else []


def _get_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _call_and_copy(call: Callable[[], Any], results: list[Tensor]) -> None:
    for result, value in zip(results, _list_tensors(call()), strict=True):
        result.copy_(value)


def _convert_scalars(operator: OpOverload, args: list[Any], result: Tensor) -> list[Any]:
    """Python numbers that stand for tensors would be converted at every call."""
    return [
        th.tensor(value, dtype=result.dtype)
        if type(value) in (int, float) and result.dtype == th.float32 and isinstance(argument.type, th.TensorType)
        else value
        for value, argument in zip(args, get_arguments(operator), strict=False)
    ]


@dataclass
class _Allocation:
    """Memory that a recorded kernel allocated, the calls between which it is in use, and the trace's views of it."""

    first: int
    last: int
    views: list[Tensor] = field(default_factory=list)


class KernelTrace(TorchDispatchMode):
    """Records the ``with`` block, which also runs. ``is_replayable`` says afterwards whether it can be replayed."""

    def __init__(self) -> None:
        super().__init__()
        self.is_replayable = True
        self._calls: list[Callable[[], Any]] = []
        self._allocations: dict[int, _Allocation] = {}
        self._bytes = 0

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if self.is_replayable:
            self.is_replayable = _UNREPEATABLE.isdisjoint(operator.tags) and self._bytes <= MAX_BYTES
            if not self.is_replayable:
                self._calls, self._allocations = [], {}
            elif not operator.is_view and th.Tag.inplace_view not in operator.tags:
                self._record_call(operator, args, kwargs or {}, _list_tensors(result))
        return result

    def _make_views(self, value: Any) -> Any:
        """Replace tensors by new views, which keep their shapes if the originals are reshaped in place."""
        if isinstance(value, list | tuple):
            return [self._make_views(entry) for entry in value]
        if not isinstance(value, Tensor):
            return value
        view = th.empty(0, dtype=value.dtype).set_(
            value.untyped_storage(), value.storage_offset(), value.shape, value.stride()
        )
        if allocation := self._allocations.get(_get_address(value)):
            allocation.last = len(self._calls)
            allocation.views.append(view)
        return view

    def _record_call(self, operator: OpOverload, args: Any, kwargs: dict[str, Any], results: list[Tensor]) -> None:
        inputs = {_get_address(tensor) for tensor in _list_tensors([args, list(kwargs.values())])}
        new = [tensor for tensor in results if _get_address(tensor) not in inputs]
        if not new and not is_mutating(operator):
            return  # A view that is not tagged as one.
        for tensor in new:
            self._allocations[_get_address(tensor)] = _Allocation(len(self._calls), len(self._calls))
            self._bytes += tensor.nbytes
        args, results, kwargs = (
            self._make_views(args),
            self._make_views(results),
            {key: self._make_views(kwargs[key]) for key in kwargs},
        )
        if operator.overloadpacket.__name__.removeprefix("new_").startswith("empty"):
            return
        if not new:
            self._calls.append(partial(get_kernel(operator), *args, **kwargs))
        elif len(results) == 1 and (variant := _find_out_variant(operator)):
            kwargs[get_arguments(variant)[-1].name] = results[0]
            self._calls.append(partial(get_kernel(variant), *_convert_scalars(variant, args, results[0]), **kwargs))
        else:
            self._calls.append(partial(_call_and_copy, partial(get_kernel(operator), *args, **kwargs), results))

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._reuse_storages()

    def _reuse_storages(self) -> None:
        """Reuse storages whose lifetimes do not overlap, so that they stay in the processor's cache."""
        free_storages: dict[int, list[tuple[int, UntypedStorage]]] = defaultdict(list)
        for allocation in self._allocations.values():
            layouts = [(view.storage_offset(), view.shape, view.stride()) for view in allocation.views]
            original, size = (
                weakref.ref(allocation.views[0].untyped_storage()),
                allocation.views[0].untyped_storage().nbytes(),
            )
            for view in allocation.views:
                view.set_(UntypedStorage(0))
            storage = original()  # Still there if anything else holds it, as for a gradient or the function's result.
            if storage is None:
                free = [entry for entry in free_storages[size] if entry[0] < allocation.first]
                latest = max(free, key=lambda entry: entry[0]) if free else (0, UntypedStorage(size))
                storage = latest[1]
                free_storages[size] = [
                    *(entry for entry in free_storages[size] if entry is not latest),
                    (allocation.last, storage),
                ]
            for view, layout in zip(allocation.views, layouts, strict=True):
                view.set_(storage, *layout)
        self._allocations = {}

    def replay(self) -> None:
        with th.inference_mode():
            for call in self._calls:
                call()
