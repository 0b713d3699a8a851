"""Every use of PyTorch's private interfaces. ``tests/test_backends.py`` holds each to its public counterpart."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch as th
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.nn.modules import module as module_internals
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["OpOverload", "TorchDispatchMode"]

# Modules, hooks and optimizers

_HOOK_KINDS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
#: The part that ``torch.compile`` adds to the names of a module's parameters.
COMPILED_PREFIX = "_orig_mod."


def get_module_hooks(modules: Iterable[nn.Module]) -> list[dict]:
    """The dicts that hold the hooks of ``modules``, and those that apply to all modules."""
    shared = [getattr(module_internals, f"_global_{kind}") for kind in _HOOK_KINDS]
    return shared + [getattr(module, f"_{kind}") for module in modules for kind in _HOOK_KINDS]


def get_optimizer_hooks(optimizer: Optimizer) -> list[dict]:
    own = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    return [_global_optimizer_pre_hooks, _global_optimizer_post_hooks, *own]


def has_gradient_hooks(parameters: Iterable[Tensor]) -> bool:
    for parameter in parameters:  # noqa: SIM110 (this runs at every step, and a generator takes twice as long)
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            return True
    return False


def get_registries(module: nn.Module) -> list[dict]:
    """The dicts of a module's children, parameters and buffers."""
    return [module._modules, module._parameters, module._buffers]


def get_version(tensor: Tensor) -> int:
    """Counts the in-place changes of a tensor."""
    return tensor._version


def unwrap_compiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def set_training_mode(module: nn.Module, training: bool) -> None:
    """``module.train(training)`` without ``nn.Module``'s slow attribute checks: SB3 switches modes twice per step."""
    module.__dict__["training"] = training
    for child in module._modules.values():
        if child is None:
            continue
        if type(child).train is not nn.Module.train:
            child.train(training)
        elif child._modules:
            set_training_mode(child, training)
        else:
            child.__dict__["training"] = training


# Kernels

#: Since PyTorch 2.9, ``allow_tf32`` raises or corrupts the setting if the user has set ``fp32_precision``.
HAS_FP32_PRECISION = hasattr(th.backends, "fp32_precision")


def get_kernel_settings() -> tuple[Any, ...]:
    """The process-wide settings that decide which kernels an update calls."""
    cuda_settings = th.backends.cuda.matmul
    precision = cuda_settings.fp32_precision if HAS_FP32_PRECISION else cuda_settings.allow_tf32
    return th.is_anomaly_enabled(), th.get_num_threads(), th._C._get_mkldnn_enabled(), precision


def add_to_all(tensors: list[Tensor], addend: Tensor) -> None:
    th._foreach_add_(tensors, [addend] * len(tensors))


def lerp_all(targets: list[Tensor], sources: list[Tensor], weight: float) -> None:
    th._foreach_lerp_(targets, sources, weight)


def flag_non_finite(tensors: list[Tensor], flag: Tensor, one: Tensor) -> None:
    """Set ``flag`` to 1 if a tensor holds a value that is not finite."""
    th._amp_foreach_non_finite_check_and_unscale_(tensors, flag, one)


def apply_fused_adam(
    parameters: list[Tensor], states: list[dict[str, Tensor]], group: dict[str, Any], rate: Any, skip: Tensor | None
) -> None:
    """The kernel of ``Adam(fused=True).step()``. The step counts in ``states`` must already be incremented."""
    (th._fused_adamw_ if group["decoupled_weight_decay"] else th._fused_adam_)(
        parameters,
        [parameter.grad for parameter in parameters],  # type: ignore[misc]
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
        lr=rate,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=group["maximize"],
        found_inf=skip,
    )


def apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return th.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def supports_bfloat16() -> bool:
    return th.cpu._is_avx512_bf16_supported()


def is_mapped(tensor: Tensor) -> bool:
    """Whether ``vmap`` has added an axis to the tensor."""
    return th._C._functorch.is_batchedtensor(tensor)


# Operators, for the kernel trace


def is_mutating(operator: OpOverload) -> bool:
    return operator._schema.is_mutable


def get_kernel(operator: OpOverload) -> Callable[..., Any]:
    """The operator without its Python wrapper."""
    return operator._op


def get_arguments(operator: OpOverload) -> list[Any]:
    return operator._schema.arguments


# Compilation


def has_cpp_compiler() -> bool:
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except (exc.InvalidCxxCompiler, RuntimeError):
        return False
    return True


def get_compile_cache_directory() -> Path:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


def trace_graph(
    function: Callable[..., Any], inputs: Sequence[Tensor], decompositions: dict[Any, Callable[..., Any]]
) -> th.fx.GraphModule:
    """The operators that ``function(*inputs)`` calls, those of backward passes included. The call really runs."""
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(function, decompositions)(*inputs)
    for node in graph.graph.nodes:
        node.meta.clear()  # The compiler refuses the example values that tracing has left there.
    return graph


def compile_library(graph: th.fx.GraphModule, inputs: Sequence[Tensor], path: Path, options: dict[str, Any]) -> None:
    """Compile a graph ahead of time with Inductor, into a shared library."""
    from torch._inductor import aot_compile

    aot_compile(graph, tuple(inputs), options=options | {"aot_inductor.output_path": str(path)})


def load_library(path: Path) -> Callable[[list[Tensor]], list[Tensor]]:
    return th._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
