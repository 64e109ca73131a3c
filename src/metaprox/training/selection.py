"""Choosing the best weights, and when to stop, on meta-validation."""

from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Stops training when the validation score no longer improves.

    Args:
        patience: Validations in a row without a significant improvement before it stops. With null it never does.
        min_delta: The smallest improvement that is significant.
    """

    patience: int | None = 10
    min_delta: float = 0.0

    def should_stop(self, gains: list[float]) -> bool:
        """Given every validation score so far, signed so that higher is better."""
        best, waited = -float("inf"), 0
        for gain in gains:
            best, waited = (gain, 0) if gain > best + self.min_delta else (best, waited + 1)
        return self.patience is not None and waited >= max(self.patience, 1)
