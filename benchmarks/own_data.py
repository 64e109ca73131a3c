"""Users' own data at scale: many tasks in one call, a long table and a large folder."""

import contextlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from processes import isolated
from sklearn.linear_model import Ridge
from timing import Row, seconds_per_call

import metaprox
from metaprox.cli import main

TASKS, QUERIES = 10_000, 5
FEATURES = [f"x{number}" for number in range(5)]
QUIET = ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false"]


def table(sizes: np.ndarray) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(len(sizes)), sizes)
    x, weights = rng.normal(size=(len(task), len(FEATURES))), rng.normal(1, 0.5, (len(sizes), len(FEATURES)))
    frame = pd.DataFrame(x.round(4), columns=FEATURES)
    return frame.assign(task=[f"T{number}" for number in task], y=(x * weights[task]).sum(1).round(4))


def write_folder(folder: Path, images: int) -> None:
    """Classes of 100 JPEG files each, 84 pixels a side. Content decides no time, so they are all one picture."""
    picture = io.BytesIO()
    Image.radial_gradient("L").resize((84, 84)).convert("RGB").save(picture, "JPEG")
    for label in range(images // 100):
        (folder / str(label)).mkdir(parents=True)
        (first := folder / str(label) / "0.jpg").write_bytes(picture.getvalue())
        for number in range(1, 100):  # links, because some disks take minutes to write and delete so many files
            first.with_stem(str(number)).hardlink_to(first)


def fit(experiment: str, path: Path, *options: str) -> float:
    """The seconds of a whole `metaprox fit`, with an empty cache."""
    import metaprox.training.commands  # noqa: F401  # imports are not timed

    os.environ["METAPROX_CACHE"] = f"{path}.cache"
    start = time.perf_counter()
    with contextlib.redirect_stdout(None):
        main(["fit", f"--experiment={experiment}", f"--data.path={path}", f"--run_dir={path}.run", *QUIET, *options])
    return time.perf_counter() - start


def many_tasks(run_dir: str) -> Row:
    sizes = np.random.default_rng(1).integers(1, 21, TASKS)
    support, query = table(sizes), table(np.full(TASKS, QUERIES)).drop(columns="y")
    model = metaprox.load(run_dir)
    ours = seconds_per_call(lambda: model.adapt(support).predict(query), seconds=1)
    # The peer is spared the grouping and the scaling.
    xs, ys = (np.split(support[columns].to_numpy(), sizes.cumsum()[:-1]) for columns in (FEATURES, "y"))
    queries = np.split(query[FEATURES].to_numpy(), TASKS)
    start = time.perf_counter()
    for x, y, query_x in zip(xs, ys, queries, strict=True):
        Ridge().fit(x, y).predict(query_x)
    peer = time.perf_counter() - start
    note = f"from data frames; 1 to 20 support rows and {QUERIES} queries each"
    return Row(f"adapt and predict {TASKS:,} tasks", "scikit-learn, a ridge per task", ours, peer, note)


def compare() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (250_000, 1_000_000):
            path = Path(scratch, f"{rows}.csv")
            table(np.full(rows // 50, 50)).to_csv(path, index=False)
            seconds, peak = isolated(fit, "table", path)
            yield Row(f"fit a CSV file of {rows:,} rows", "", seconds, None, f"default settings; peak {peak}")
        yield isolated(many_tasks, f"{path}.run")[0]
        for images in (25_000, 100_000):
            write_folder(folder := Path(scratch, str(images)), images)
            seconds, peak = isolated(
                fit, "images", folder, "--trainer.max_steps=10", "--data.val_tasks=5", "--data.test_tasks=5"
            )
            yield Row(f"fit a folder of {images:,} images", "", seconds, None, f"decoding and 10 steps; peak {peak}")
