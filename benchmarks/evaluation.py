"""Testing a Conv4 on 10,000 mini-ImageNet episodes, against embedding every episode afresh."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from image_peers import PEERS, testing_seconds
from processes import DEVICE, clock, isolated
from timing import Row

from metaprox.training.commands import fit, test

EPISODES = 10_000


def ours(root: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        brief = ["--trainer.max_steps=1", "--data.tasks_per_step=1", "--data.val_tasks=0", "--data.test_tasks=2"]
        fit(
            "miniimagenet_conv4", "metaprox", folder, overrides=[f"--data.root={root}", "--wandb.mode=disabled", *brief]
        )
        start = clock()
        test(folder, [f"--data.test_tasks={EPISODES}"])
        return clock() - start


def compare(root: Path) -> Iterator[Row]:
    timed = 200 if DEVICE == "cuda" else 15
    runs = {peer: isolated(testing_seconds, root, peer, timed // 5, timed) for peer in PEERS}
    fastest = min(runs, key=lambda peer: runs[peer][0])
    (peer_s, peer_peak), (ours_s, peak) = runs[fastest], isolated(ours, root)
    note = f"the peer's time is scaled up from {timed} episodes; peak {peak} against {peer_peak}"
    yield Row(f"testing on {EPISODES:,} episodes", fastest, ours_s, peer_s * EPISODES, note)
