"""The interface of a back end, and the eager one."""

from collections.abc import Callable

import torch as th
from torch import Tensor

Tensors = dict[str, Tensor]
#: Tensor code that may also read and write state, such as weights, that is not among its inputs.
TensorFunction = Callable[[Tensors], Tensors]


class Backend:
    """Executes functions on a device. This base class calls them as they are."""

    #: Whether the Python code of a function stops running, so that its hooks and overrides would be skipped.
    skips_python = False
    #: Whether it fuses elementwise operations, and a changed Python number costs a new compilation.
    compiles = False

    def __init__(self, device: th.device) -> None:
        self.device = device

    def prepare(self, function: TensorFunction, state: list[Tensor]) -> TensorFunction:
        """Return an equivalent of ``function`` for inputs of fixed shapes on any device.

        It is valid while the Python objects that ``function`` reads are unchanged; the values in tensors may change.
        A call may overwrite the results of the call before it.

        :param state: Every tensor that ``function`` reads or writes besides its inputs.
        """
        return lambda inputs: function({name: each.to(self.device, non_blocking=True) for name, each in inputs.items()})
