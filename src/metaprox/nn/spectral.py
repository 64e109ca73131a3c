"""The spectral mixture kernel (Wilson and Adams, 2013)."""

import torch
from torch import Tensor, nn


class SpectralMixture(nn.Module):
    """k(a, b) = Σ_q w_q exp(−½ ‖s_q ∘ (a − b)‖²) cos(ω_q · (a − b)), with weights w that sum to 1.

    Each component is one Gaussian over all the frequencies. A product of one mixture per dimension would instead
    overflow or vanish in thousands of dimensions. s and ω are stored in units of 1 / `lengthscale`, the distance
    over which the initial kernel varies.
    """

    def __init__(self, features: int, components: int = 4, lengthscale: float = 1.0) -> None:
        super().__init__()
        self.unit = 1 / lengthscale
        self.logits = nn.Parameter(torch.zeros(components))
        self.log_scales = nn.Parameter(torch.linspace(-1, 1, components)[:, None].repeat(1, features))
        self.frequencies = nn.Parameter(torch.randn(components, features))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """(tasks, n, features) and (tasks, m, features) to (tasks, n, m)."""
        precisions = (self.log_scales.to(a.dtype).exp() * self.unit).square()  # (components, features)
        frequencies = self.frequencies.to(a.dtype) * self.unit

        def project(x: Tensor, rows: Tensor) -> Tensor:
            return rows @ x.mT  # (tasks, components, points)

        products = (a.unsqueeze(1) * precisions.unsqueeze(1)) @ b.mT.unsqueeze(1)  # (tasks, components, n, m)
        norms = project(a.square(), precisions).unsqueeze(-1) + project(b.square(), precisions).unsqueeze(-2)
        phases = project(a, frequencies).unsqueeze(-1) - project(b, frequencies).unsqueeze(-2)
        components = (products - norms / 2).clamp(max=0).exp() * phases.cos()
        return (self.logits.to(a.dtype).softmax(0)[:, None, None] * components).sum(1)
