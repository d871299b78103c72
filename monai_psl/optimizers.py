"""An optimizer that learns convolutions in few steps, which is what a CPU budget needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_SMALLEST_MATRIX = 16
# An unused channel's momentum decays towards denormal numbers, on which a CPU is many times slower.
_NEGLIGIBLE_MOMENTUM = 1e-15


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for convolution kernels, and RMS-normalised momentum for the rest.

    Each kernel steps along its orthogonalised momentum, scaled to the size of a step of Adam.
    PyTorch's own Muon takes matrices alone, and works in bfloat16, which many CPUs only emulate.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float | Tensor, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else torch.enable_grad()(closure)()
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                direction = self._direction(parameter, parameter.grad, group["momentum"])
                parameter.sub_(direction.add_(parameter, alpha=group["weight_decay"]).mul_(group["lr"]))
        return loss

    def _direction(self, parameter: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        state = self.state[parameter]
        if not state:
            state["mean"], state["square"] = torch.zeros_like(gradient), gradient.square()
        state["mean"] = functional.hardshrink(
            state["mean"].lerp_(gradient, 1 - momentum), _NEGLIGIBLE_MOMENTUM
        )
        direction = gradient.lerp(state["mean"], momentum)
        if parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _SMALLEST_MATRIX:
            matrix = direction.flatten(1)
            return (_orthogonalised(matrix) * (0.2 * max(matrix.shape) ** 0.5)).view(parameter.shape)
        square = state["square"].lerp_(gradient.square(), 0.02)
        return direction.div_(square.sqrt().add_(1e-10)).clamp_(-1, 1)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values pushed to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    # Each step multiplies the wide matrix from the left, so the small factors are gathered first.
    gram = matrix @ matrix.T
    product = torch.eye(len(gram), device=gram.device)
    for remaining in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=third, alpha=fifth)
        factor.diagonal().add_(first)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ matrix
