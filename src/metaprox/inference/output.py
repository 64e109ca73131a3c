"""Writing predictions."""

from pathlib import Path

import pandas as pd

from metaprox.files import atomic_write

_FORMULA = r"^(?![-+]?\d+(?:[.,]\d+)?$)(\s*[-=+@]|[\t\r])"  # what a spreadsheet would evaluate, less plain numbers


def write_predictions(frame: pd.DataFrame, path: Path) -> None:
    """As CSV in UTF-8, with an apostrophe before any text that would be taken for a formula; or as Parquet."""

    def inert(cells: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(cells):
            return cells
        return cells.map(str).astype(object).str.replace(_FORMULA, r"'\1", regex=True)

    header = inert(pd.Series(frame.columns)).tolist()
    with atomic_write(path) as partial:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(partial, index=False)
        else:
            frame.apply(inert).to_csv(partial, header=header, index=False, errors="surrogateescape")
