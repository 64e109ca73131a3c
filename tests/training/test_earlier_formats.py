"""Run folders of earlier releases open, predict as they did, and resume."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import runs
import torch

from metaprox.cli import main
from metaprox.runs.folder import RunFolder

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parent / "fixtures"
FINISHED = [(int(file.parts[-3][-1]), file.parent.name) for file in sorted(FIXTURES.glob("format_*/*/result.json"))]
TABLES = {"sine": "sine", "table": "shops", "blend": "shops", "classes": "demand", "unfinished": "shops"}


@pytest.fixture(autouse=True)
def in_a_copy(version, name, tmp_path, monkeypatch):
    """Every format's runs were trained on the files of the first."""
    copy = shutil.copytree(FIXTURES / "format_1", tmp_path / "copy", ignore=shutil.ignore_patterns(name, "expected"))
    for part in name, "expected":
        shutil.copytree(FIXTURES / f"format_{version}" / part, copy / part)
    monkeypatch.chdir(copy)


def assert_same_table(path, expected):
    """A later release may add columns."""
    pd.testing.assert_frame_equal(pd.read_csv(path)[expected.columns], expected, rtol=1e-3, atol=1e-4)


def assert_predicts_as_it_did(name):
    table = TABLES.get(name)
    support, query = (f"{table}_support.csv", f"{table}_query.csv") if table else ("photos", "unlabelled")
    main(["predict", f"--run_dir={name}", f"--support={support}", f"--query={query}", "--out=out.csv"])
    assert_same_table("out.csv", pd.read_csv(f"expected/{name}.csv"))


@pytest.mark.parametrize("version, name", FINISHED)
def test_it_predicts_and_scores_as_it_did_and_is_left_as_it_is(name):
    before = runs.contents(name)
    assert_predicts_as_it_did(name)
    again = runs.retest(name, "out.json", "--trainer.precision=32-true")
    tolerance = 1e-3 if name == "blend" else 1e-4  # its folds' trees are refitted, and rounding breaks their ties
    assert again["mean"] == pytest.approx(runs.result(name)["mean"], rel=tolerance) and again["same_data"]
    runs.fit(name, *runs.QUICK)
    assert runs.contents(name) == before


@pytest.mark.parametrize("version, name", [*FINISHED, (1, "unfinished")])
def test_it_resumes_to_where_it_would_have_ended(name):
    log = pd.read_csv("expected/unfinished_metrics.csv" if name == "unfinished" else f"{name}/metrics.csv")
    for product in ("result.json", "inference.json", "test_scores.csv", "metrics.csv"):
        Path(name, product).unlink(missing_ok=True)
    settings = [Path(name, file).read_bytes() for file in ("config.yaml", "run.json")]
    runs.fit(name, *runs.QUICK)
    assert_same_table(f"{name}/metrics.csv", log.drop(columns=["val_ci95", "solver_residual"], errors="ignore"))
    assert_predicts_as_it_did(name)
    assert settings == [Path(name, file).read_bytes() for file in ("config.yaml", "run.json")]


@pytest.mark.parametrize("version, name", [(1, "two_stages"), (2, "two_stages")])
def test_a_run_cut_down_for_shipping_opens_and_is_tested(name):
    shutil.rmtree(Path(name, "pretrain"))
    for file in "last.ckpt", "metrics.csv":
        Path(name, file).unlink()
    best = torch.load(Path(name, "best.pt"))
    halved = {key: value.half() if value.is_floating_point() else value for key, value in best["weights"].items()}
    torch.save(best | {"weights": halved}, Path(name, "best.pt"))
    assert runs.retest(name, "out.json")["mean"] == pytest.approx(runs.fit(name)["mean"], abs=0.04)


@pytest.mark.parametrize("version, name", [(1, "unfinished")])
def test_a_table_run_resumes_by_its_own_command_and_keeps_its_name(name):
    options = "--data.path=shops.csv --data.task=shop --data.target=sales --data.time=week --data.tasks_per_step=4"
    options += " --data.val_tasks=8 --data.test_tasks=8 --model.backbone.width=4 --model.optimizer=sgd"
    options += " --model.backbone_lr_factor=0.5 --model.weight_decay=0.01 --model.warmup=12"
    trainer = RunFolder(name).config()["trainer"]
    steps = [
        f"--trainer.{count}={trainer[count]}" for count in ("max_steps", "val_check_interval", "log_every_n_steps")
    ]
    result = runs.fit(name, "--experiment=table", *options.split(), *steps, *runs.QUICK)
    assert result["changed"] == {"model.backbone.width": 4}
    assert_predicts_as_it_did(name)
    main(["report", name, "--out=report.md"])
    assert "| MetaProx |" in Path("report.md").read_text(encoding="utf-8")
