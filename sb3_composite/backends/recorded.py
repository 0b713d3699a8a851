"""A back end that records a function once and replays it: as a CUDA graph on a GPU, as a kernel trace on the CPU."""

import gc
from contextlib import ExitStack

import torch as th
from torch import Tensor

from sb3_composite.backends.base import Backend, TensorFunction, Tensors
from sb3_composite.backends.kernel_trace import KernelTrace
from sb3_composite.backends.streams import get_stream

#: Calls that run eagerly before a recording, while libraries allocate what they keep.
WARM_UP_CALLS = 3
#: CUDA copies up to this many bytes from pageable memory without waiting for the device.
MAX_PAGEABLE_BYTES = 64 << 10


class RecordedBackend(Backend):
    skips_python = True

    def prepare(self, function: TensorFunction, state: list[Tensor]) -> TensorFunction:
        return RecordedFunction(function, self.device)


class RecordedFunction:
    def __init__(self, function: TensorFunction, device: th.device) -> None:
        self._function = function
        self._device = device
        self._inputs: Tensors = {}
        self._call_count = 0
        self.recording: th.cuda.CUDAGraph | KernelTrace | None = None

    def __call__(self, inputs: Tensors) -> Tensors:
        if not self._inputs:
            self._inputs = {
                name: th.empty(tensor.shape, dtype=tensor.dtype, device=self._device) for name, tensor in inputs.items()
            }
        for name, tensor in inputs.items():
            static = self._inputs[name]
            needs_pinning = static.is_cuda and tensor.is_cpu and tensor.nbytes > MAX_PAGEABLE_BYTES
            static.copy_(tensor.pin_memory() if needs_pinning else tensor, non_blocking=True)
        self._call_count += 1
        if self.recording is not None:
            self.recording.replay()
        elif self._call_count == WARM_UP_CALLS + 1:
            self._record_and_call()
        else:
            return self._function(self._inputs)
        return self._outputs

    def _record_and_call(self) -> None:
        if self._device.type == "cpu":
            with KernelTrace() as trace:
                self._outputs = self._function(self._inputs)
            self.recording = trace if trace.is_replayable else None
            return
        graph, stream = th.cuda.CUDAGraph(), get_stream(self._device, "capture")
        with ExitStack() as stack:
            if gc.isenabled():  # Collecting an old graph during a capture would invalidate the capture.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(th.cuda.device(self._device))
            stack.enter_context(th.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"))
            self._outputs = self._function(self._inputs)
        self.recording = graph
        graph.replay()
