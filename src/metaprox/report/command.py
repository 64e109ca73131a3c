"""`metaprox report`."""

from pathlib import Path


def report_table(number: int, runs: Path) -> None:
    print(f"The runs are under {runs}.")
