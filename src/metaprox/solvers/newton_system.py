"""Solves the linear system of cross-entropy's Newton step and backward pass, (I + H G) x = rhs.

G is the kernel over lam, (tasks, n, n), and acts on each class. H acts on each point as diag(p) - p pᵀ, where p is its
row of probabilities. Probabilities, rhs and x are (tasks, n, classes).
"""

import numpy as np

from metaprox.solvers.arrays import Array, identity, inner, namespace, row_dot
from metaprox.solvers.cg import conjugate_gradients

_MOST_DENSE_UNKNOWNS = 40
_LEAST_SINGLE_PRECISION_POINTS = 64
_BLOCK_ENTRIES = 2**21  # of the matrices that are factorised at once


def softmax_jacobian(probabilities: Array, vectors: Array) -> Array:
    """H v."""
    return probabilities * (vectors - row_dot(probabilities, vectors))


class NewtonSystem:
    """Dense when tiny. Otherwise by conjugate gradients until they prove too slow, and from then on class by class."""

    def __init__(self, gram: Array, classes: int, single_precision: bool) -> None:
        """`single_precision` allows conjugate gradients in float32, which halves the time of large products."""
        n = gram.shape[1]
        self.xp = namespace(gram)
        self.gram = self.cg_gram = gram
        if single_precision and self.xp is np and n >= _LEAST_SINGLE_PRECISION_POINTS:  # torch's may be autocast
            self.cg_gram = gram.astype(np.float32)
        self.dense = n * classes <= _MOST_DENSE_UNKNOWNS
        self.iterative = not self.dense

    def solve(self, probabilities: Array, rhs: Array, accuracy: float) -> Array:
        """x, with a residual of at most `accuracy` times the norm of rhs."""
        if self.dense:
            return self._dense(probabilities, rhs)
        if self.iterative:
            solution, self.iterative = self._by_conjugate_gradients(probabilities, rhs, accuracy)
            if self.iterative:
                return solution
        return self._by_class(probabilities, rhs)

    def _dense(self, p: Array, rhs: Array) -> Array:
        tasks, n, classes = p.shape
        hessians = p[..., None] * (identity(classes, p) - p[:, :, None])
        matrix = (hessians[:, :, :, None] * self.gram[:, :, None, :, None]).reshape(tasks, n * classes, -1)
        matrix += identity(n * classes, p)
        return self.xp.linalg.solve(matrix, rhs.reshape(tasks, -1, 1)).reshape(p.shape)

    def _by_conjugate_gradients(self, p: Array, rhs: Array, accuracy: float) -> tuple[Array, bool]:
        """x and whether it converged. With H = R Rᵀ and R = diag(√p) - p √pᵀ, x = rhs - R (I + RᵀG R)⁻¹ RᵀG rhs."""
        xp, gram, (tasks, n, _) = self.xp, self.cg_gram, p.shape
        norm = inner(rhs, rhs) ** 0.5 + 1e-300
        p, unit_rhs = xp.asarray(p, dtype=gram.dtype), xp.asarray(rhs / norm, dtype=gram.dtype)
        root = xp.sqrt(p)
        steps_left = 30 + 2 * n  # about the cost of solving class by class

        def spread(flat: Array) -> Array:  # R w
            weighted = flat.reshape(p.shape)
            return root * weighted - p * row_dot(root, weighted)

        def gather(x: Array) -> Array:  # RᵀG x
            logits = gram @ x
            return (root * (logits - row_dot(p, logits))).reshape(tasks, -1)

        def matvec(flat: Array) -> Array:
            nonlocal steps_left
            steps_left -= 1
            return flat + gather(spread(flat))

        correction = conjugate_gradients(matvec, gather(unit_rhs), steps_left, accuracy)
        return rhs - norm * spread(correction), steps_left > 0

    def _by_class(self, p: Array, rhs: Array) -> Array:
        """Class c solves (I + diag(p_c) G) x_c = rhs_c + p_c m, with the m that gives x the row sums of rhs.

        That is O(classes n³) work at any conditioning. Factorising each class twice keeps the memory at O(n²).
        """
        xp, (tasks, n, classes) = self.xp, p.shape
        eye, gram = identity(n, p), self.gram[:, None]
        p, rhs = p.mT[..., None], rhs.mT[..., None]  # (tasks, classes, n, 1)
        width = max(1, _BLOCK_ENTRIES // (tasks * n * n))
        blocks = [slice(start, start + width) for start in range(0, classes, width)]

        def solve(block: slice, columns: Array) -> Array:
            return xp.linalg.solve(eye + p[:, block] * gram, columns)

        sums: Array = sum(solve(b, xp.concat([p[:, b] * eye, rhs[:, b]], -1)).sum(1) for b in blocks)
        m = xp.linalg.solve(sums[..., :n], rhs.sum(1) - sums[..., n:])[:, None]
        return xp.concat([solve(b, rhs[:, b] + p[:, b] * m) for b in blocks], 1)[..., 0].mT
