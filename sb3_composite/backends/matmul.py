"""Routes ``F.linear`` to the fastest exact matrix product during an update. The networks stay plain PyTorch."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch as th
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sb3_composite.backends.torch_internals import HAS_FP32_PRECISION, apply_onednn_linear, is_mapped, supports_bfloat16

# PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which PyTorch also
# ships, uses it on all. The choice depends on the processor and the shape, never on a timing, so that runs repeat.
PREFERS_ONEDNN = th.backends.mkldnn.is_available() and th.backends.cpu.get_cpu_capability() == "AVX512"
#: Multiplications in one product from which oneDNN repays its higher cost per call.
ONEDNN_MIN_MULTIPLICATIONS = 1_500_000
#: MKL is slow for a product with at most this many outputs, so oneDNN repays its cost much sooner.
NARROW_WIDTH = 16


def _should_use_onednn(inputs: Tensor, n_outputs: int) -> bool:
    n_rows, n_inputs = inputs.shape[-2:]
    multiplications = n_rows * n_inputs * (n_outputs if n_outputs > NARROW_WIDTH else 4 * NARROW_WIDTH)
    return (
        PREFERS_ONEDNN
        and inputs.is_cpu
        and multiplications >= ONEDNN_MIN_MULTIPLICATIONS
        and inputs.dtype == th.float32
        and bool(th.backends.mkldnn.enabled)
        and not th.is_autocast_enabled("cpu")
    )


def _multiply(left: Tensor, right: Tensor, bias: Tensor | None, kernel: str) -> Tensor:
    """``left @ right + bias``, for matrices or for stacks of them."""
    if left.dim() == 3:
        if kernel == "default":
            return th.bmm(left, right) if bias is None else th.baddbmm(bias[:, None], left, right)
        biases = [None] * len(left) if bias is None else bias
        return th.stack([_multiply(*each, kernel) for each in zip(left, right, biases, strict=True)])
    if kernel == "bfloat16":
        product = th.mm(left.bfloat16(), right.bfloat16()).float()
    elif right.shape[1] == 1 or len(right) <= NARROW_WIDTH:  # Too little work for oneDNN.
        product = th.mm(left, right)
    else:  # oneDNN is very slow for a matrix with gaps, such as some columns of a batch.
        is_dense = right.is_contiguous() or right.mT.is_contiguous()
        return apply_onednn_linear(left, (right if is_dense else right.contiguous()).mT, bias)
    return product if bias is None else product + bias


class _Linear(th.autograd.Function):
    """``F.linear`` through ``_multiply``. PyTorch has no derivative for oneDNN's product."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, kernel: str) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.kernel = kernel
        return _multiply(inputs, weight.mT, bias, kernel)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (inputs, weight), grad = ctx.saved_tensors, grad.contiguous()
        needs_inputs, needs_weight, needs_bias, _ = ctx.needs_input_grad
        return (
            _multiply(grad, weight, None, ctx.kernel) if needs_inputs else None,
            _multiply(grad.mT, inputs, None, ctx.kernel) if needs_weight else None,
            grad.sum(dim=-2) if needs_bias else None,
            None,
        )


class _MappedLinear(th.autograd.Function):
    """``_Linear`` over ``vmap``'s axis. PyTorch's own rule takes more kernels and transposes the weight's gradient."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, ...], *arguments: Any) -> tuple[Tensor, int]:
        *tensors, route = arguments
        return route(*(tensor.movedim(axis, 0) for tensor, axis in zip(tensors, in_dims, strict=False))), 0


class _LinearRouter(TorchFunctionMode):
    def __init__(self, trained: Collection[Tensor], rounded: Collection[Tensor]) -> None:
        super().__init__()
        self._trained, self._rounded = set(trained), set(rounded)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and args[0].dim() == 2 and args[2] is not None:
            if all(map(is_mapped, args)):
                return _MappedLinear.apply(*args, self._apply_linear)
            if _should_use_onednn(args[0], len(args[1])):
                return self._apply_linear(*args)
        return function(*args, **(kwargs or {}))

    def _apply_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        kernel = "default"
        if _should_use_onednn(inputs, weight.shape[-2]):
            kernel = "bfloat16" if weight in self._rounded else "onednn"
        # Unlike PyTorch's own operators, a custom function would compute gradients that backward() does not ask for.
        weight, bias = (
            each.detach() if each.is_leaf and each not in self._trained else each for each in (weight, bias)
        )
        return _Linear.apply(inputs, weight, bias, kernel)


@contextmanager
def _allow_tf32() -> Iterator[None]:
    settings = th.backends.cuda.matmul
    name, value = ("fp32_precision", "tf32") if HAS_FP32_PRECISION else ("allow_tf32", True)
    previous = getattr(settings, name)
    setattr(settings, name, value)
    try:
        yield
    finally:
        setattr(settings, name, previous)


@contextmanager
def route_products(
    device: th.device, precision: str, trained: Collection[Tensor], hidden: Collection[Tensor], mapped: bool = False
) -> Iterator[None]:
    """Choose the kernels for one loss and its backward pass.

    :param precision: ``"tf32"`` rounds the inputs of products on a GPU, and ``"bfloat16"`` those of hidden layers on a
        CPU that has the format. Otherwise PyTorch's settings apply. Weights and gradients stay float32.
    :param trained: The parameters whose gradients the backward pass computes.
    :param hidden: The weights between two hidden layers.
    :param mapped: Whether the loss runs under ``vmap``.
    """
    with ExitStack() as stack:
        if precision == "tf32" and device.type == "cuda":
            stack.enter_context(_allow_tf32())
        if mapped or (PREFERS_ONEDNN and device.type == "cpu"):
            stack.enter_context(
                _LinearRouter(trained, hidden if precision == "bfloat16" and supports_bfloat16() else ())
            )
        yield
