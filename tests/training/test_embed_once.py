import pytest
import runs
import torch

from metaprox.nn.backbones import Conv4


@pytest.fixture
def small(data_root, tmp_path, monkeypatch):
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "cache"))
    options = ["--experiment=omniglot", f"--data.root={data_root}", "--model.backbone.width=4", *runs.QUICK]
    options += ["--trainer.max_steps=4", "--trainer.val_check_interval=2", "--data.val_tasks=40"]
    options += ["--trainer.precision=32-true"]  # as kept features are, also where the CPU has bfloat16
    return [*options, "--data.test_tasks=3", "--data.queries=2", "--data.train_queries=2", "--data.train_images=4"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["metaprox", "feat", "relationnet"])
def test_kept_features_train_and_score_as_the_images_do(small, tmp_path, method):
    runs.fit(tmp_path / "once", *small, f"--method={method}", "--model.embed_once=true")
    runs.fit(tmp_path / "each", *small, f"--method={method}", "--model.freeze_backbone=true", "--data.augment=false")
    once, each = (runs.weights(tmp_path / name, "last.ckpt") for name in ("once", "each"))
    torch.testing.assert_close(once, each, atol=1e-3, rtol=1e-3)
    assert runs.result(tmp_path / "once")["mean"] == pytest.approx(runs.result(tmp_path / "each")["mean"])


@pytest.mark.slow
def test_runs_from_one_start_share_their_features(small, tmp_path, monkeypatch):
    small += ["--model.embed_once=true", "--model.method.mirror=true"]
    runs.fit(tmp_path / "a", *small, "--pretrain.steps=2", "--pretrain.batch=8")
    batches, forward = [], Conv4.forward
    monkeypatch.setattr(Conv4, "forward", lambda self, x: batches.append(len(x)) or forward(self, x))
    runs.fit(tmp_path / "b", *small, "--model.method.prior=zero", f"--init_from={tmp_path / 'a' / 'pretrain'}")
    assert set(batches) == {1}  # the one image that checks the cache


@pytest.mark.parametrize("method", ["maml", "deepbdc", "simpleshot"])
def test_a_method_that_needs_the_images_is_refused(small, tmp_path, method):
    with pytest.raises(SystemExit, match="embed_once"):
        runs.fit(tmp_path / "run", *small, f"--method={method}", "--model.embed_once=true")
    assert not (tmp_path / "run").exists()
