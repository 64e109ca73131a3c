"""How long the command takes to answer, and to reach its first training step."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import Row, seconds_per_call

COMMAND = [sys.executable, "-m", "metaprox"]


def until_first_step(experiment: str, root: Path, folder: Path) -> None:
    """Run a fit of one step, until it has saved that step."""
    options = [f"--data.root={root}", f"--run_dir={folder}", "--trainer.max_steps=1", "--data.val_tasks=0"]
    with subprocess.Popen([*COMMAND, "fit", "--experiment", experiment, *options], stderr=subprocess.DEVNULL) as fit:
        while not (folder / "best.pt").exists():
            assert fit.poll() is None, f"{experiment} failed"
            time.sleep(0.01)
        fit.kill()


def compare(root: Path) -> Iterator[Row]:
    help_s = seconds_per_call(lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True))
    yield Row("`metaprox --help`", "", help_s, None)
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in itertools.count())
        for name in ("sine", "miniimagenet_conv4"):
            first_s = seconds_per_call(lambda name=name: until_first_step(name, root, next(folders)))
            yield Row(f"from the command to the end of the first step, `{name}`", "", first_s, None, "warm cache")
