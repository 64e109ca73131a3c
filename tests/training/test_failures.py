"""A failure names its cause, exits non-zero and leaves earlier results whole."""

import os
import shutil
from functools import partial
from pathlib import Path

import faults
import pytest
import runs
import synthetic
import torch
from runs import SINE, refusal

from metaprox.runs.folder import RunFolder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    runs.fit(folder, *SINE)
    return folder


@pytest.fixture
def unfinished(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("result.json")))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--experiment=sinus"], "Did you mean sine?"),
        (["--method=mammal"], "Did you mean maml?"),
        (["--method=protonet"], "protonet is for classification"),
        (["--data.shotz=2"], "shotz"),
        (["--trainer.max_step=2"], "max_step"),
        (["--model.method.lambda=2"], "lambda"),
        (["--data.shots=two"], "two"),
        (["--data.shots=0"], "--data.shots must be at least 1"),
        (["--trainer.max_epochs=3"], "--trainer.max_steps"),
        (["--trainer.accumulate_grad_batches=3"], "does not divide"),
        (["--trainer.accelerator=abacus"], "abacus"),
        (["--model.clip_norm=-1"], "--model.clip_norm must be above 0"),
        (["--model.lr=${nope}"], "nope"),
        (["--trainer.accelerator=cpu", "--trainer.devices=[0]"], "devices"),
        (["--trainer.devices=2", "--trainer.sync_batchnorm=true"], "only between GPUs"),
        (["--trainer.devices=2", "--trainer.strategy=ddp_spawn"], "--trainer.strategy=ddp"),
        (["--optimizer=AdamW", "--model.optimizer=sgd"], "not both"),
        (["--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=1", "--model.schedule=cosine"], "not both"),
        (["--optimizer=torch.optim.Muon"], "2D"),
        (["--trainer.callbacks=StochasticWeightAveraging", "--trainer.callbacks.swa_lrs=0.1"], "counts epochs"),
        (["--ckpt_path=missing.ckpt"], "missing.ckpt"),
        (["--config=missing.yaml"], "missing.yaml"),
        (["--init_from=nowhere"], "nowhere is not a run folder"),
        (["--pretrain.steps=5"], "needs classes of images"),
        (["--experiment=sale", "--data.root=nowhere"], "nowhere/sale"),
    ],
)
def test_bad_options_are_named_before_a_folder_is_claimed(tmp_path, arguments, cause):
    assert cause in refusal("fit", f"--run_dir={tmp_path / 'run'}", *SINE, *arguments)
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize("method", ["metaprox", "maml"])
@pytest.mark.slow
def test_divergence_is_an_error_and_not_a_result(tmp_path, method):
    message = refusal("fit", f"--run_dir={tmp_path}", *SINE, f"--method={method}", "--model.lr=1e30")
    assert "lower the learning rate" in message.lower()
    assert not (tmp_path / "result.json").exists()


def test_a_finished_run_is_never_written_again(finished, capsys):
    before = runs.contents(finished)
    runs.fit(finished, *SINE)
    assert "mse" in capsys.readouterr().out
    assert "--data.shots was 5, now 2" in refusal("fit", f"--run_dir={finished}", *SINE, "--data.shots=2")
    assert runs.contents(finished) == before


def test_an_unfinished_run_refuses_another_config(unfinished):
    before = runs.contents(unfinished)
    assert "--model.lr was 0.001, now 0.5" in refusal("fit", f"--run_dir={unfinished}", *SINE, "--model.lr=0.5")
    assert runs.contents(unfinished) == before


@pytest.mark.slow
def test_changed_data_is_noticed_and_moved_data_is_not(tmp_path):
    def arguments(root):
        return [*SINE, "--experiment=sale", f"--data.root={root}"]

    runs.fit(tmp_path / "run", *arguments(synthetic.write_sale(tmp_path / "here")))
    runs.fit(tmp_path / "run", *arguments(synthetic.write_sale(tmp_path / "there")))
    longer = arguments(synthetic.write_sale(tmp_path / "here", products=50))
    assert "the data is different" in refusal("fit", f"--run_dir={tmp_path / 'run'}", *longer)


@pytest.mark.parametrize("override", ["--method=maml", "--model.lr=0.5", "--model.method.learn_lam=true"])
def test_a_test_refuses_what_only_training_can_change(finished, override):
    assert override.partition("=")[0] in refusal("test", f"--run_dir={finished}", override)


def test_a_test_records_a_changed_model_and_cannot_replace_the_result(finished, tmp_path):
    assert runs.retest(finished, tmp_path / "out.json", "--model.method.lam=9")["changed"] == {"model.method.lam": 9}
    assert "overwrite" in refusal("test", f"--run_dir={finished}", f"--out={finished / 'result.json'}")


@pytest.mark.slow
def test_a_result_never_carries_a_false_name(finished, tmp_path):
    for flag in ("--config", "-c"):
        assert "not maml" in refusal("fit", flag, finished / "config.yaml", "--method=maml", f"--run_dir={tmp_path}")
    result = runs.fit(tmp_path, *SINE, "--model.method=metaprox.methods.dkt.DKT", "--model.method.kernel=rbf")
    assert result["changed"]["model.method"] == "metaprox.methods.dkt.DKT"


@pytest.mark.slow
def test_a_start_is_known_by_its_weights_and_not_its_path(finished, tmp_path):
    onward = [*SINE, "--trainer.max_steps=1", "--model.lr=1e-12"]
    result = runs.fit(tmp_path / "run", *onward, f"--init_from={finished}")
    assert result["mean"] == pytest.approx(runs.result(finished)["mean"])  # the prior came too
    runs.fit(tmp_path / "run", *onward, f"--init_from={shutil.copytree(finished, tmp_path / 'copy')}")
    runs.fit(tmp_path / "other", *SINE, "--seed_everything=1")
    assert "other weights" in refusal(
        "fit", f"--run_dir={tmp_path / 'run'}", *onward, f"--init_from={tmp_path / 'other'}"
    )


@pytest.mark.slow
def test_a_run_opens_by_its_folder_after_its_start_was_replaced(finished, tmp_path):
    start = shutil.copytree(finished, tmp_path / "start")
    onward = [*SINE, f"--init_from={start}"]
    result = runs.fit(tmp_path / "run", *onward)
    shutil.copy(tmp_path / "run" / "best.pt", start / "best.pt")
    assert runs.fit(tmp_path / "run") == result
    assert "other weights" in refusal("fit", f"--run_dir={tmp_path / 'run'}", *onward)


@pytest.mark.slow
def test_under_slurm_a_stray_checkpoint_is_not_loaded(finished, tmp_path, monkeypatch):
    runs.fit(tmp_path / "other", *SINE, "--seed_everything=1")
    shutil.copy(tmp_path / "other" / "last.ckpt", tmp_path / "hpc_ckpt_1.ckpt")
    monkeypatch.chdir(tmp_path)
    slurm = {f"SLURM_{name}": "0" for name in ("PROCID", "LOCALID", "NODEID")}
    slurm |= {f"SLURM_{name}": "1" for name in ("NTASKS", "JOB_ID", "JOB_NAME")}
    process = runs.start(["fit", f"--run_dir={tmp_path / 'run'}", *SINE], log=tmp_path / "log", environment=slurm)
    assert runs.exit_code(process) == 0
    assert runs.result(tmp_path / "run")["mean"] == runs.result(finished)["mean"]


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "holds config.yaml" in refusal("fit", f"--run_dir={tmp_path}", *SINE)
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["last.ckpt", "best.pt", "run.json", "config.yaml"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_named(unfinished, name, share):
    os.truncate(unfinished / name, int(share * (unfinished / name).stat().st_size))
    assert str(unfinished / name) in refusal("fit", f"--run_dir={unfinished}", *SINE)


def test_two_commands_cannot_write_one_folder(unfinished):
    with RunFolder(unfinished).locked():
        assert "Another command is writing" in refusal("fit", f"--run_dir={unfinished}", *SINE)


def _flip_a_weight(file, key):
    weight = next(iter(torch.load(file)[key].values()))
    content = bytearray(file.read_bytes())
    content[content.index(weight.numpy().tobytes()) + 1] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("damage", [partial(_flip_a_weight, key="weights"), partial(os.truncate, length=999)])
@pytest.mark.slow
def test_every_command_gives_the_same_way_out_of_damaged_weights(finished, tmp_path, damage):
    run, table = Path(shutil.copytree(finished, tmp_path / "run")), tmp_path / "points.csv"
    damage(run / "best.pt")
    table.write_text("x,y\n1,2\n")
    predict = ["predict", "--support", table, "--query", table, "--out", tmp_path / "out.csv"]
    (message,) = {refusal(*command, f"--run_dir={run}") for command in (["fit"], ["test"], predict)}
    way_out = message.partition("metaprox fit ")[2].replace("NEW_FOLDER", str(tmp_path / "new")).split()
    assert "best.pt is truncated, damaged" in message
    assert runs.fit(tmp_path / "new", *way_out)["mean"] == runs.result(finished)["mean"]


def test_a_damaged_checkpoint_is_not_resumed(unfinished):
    _flip_a_weight(unfinished / "last.ckpt", "state_dict")
    assert "last.ckpt is truncated, damaged" in refusal("fit", f"--run_dir={unfinished}")


@pytest.mark.slow
def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path):
    command = ["fit", f"--run_dir={tmp_path / 'run'}", *SINE, "--trainer.val_check_interval=5"]
    kill = partial(faults.signal_after_a_checkpoint, 9, 0)
    assert runs.exit_code(runs.start(command, log=tmp_path / "first.log", prepare=kill)) == -9
    before = (tmp_path / "run" / "last.ckpt").read_bytes()
    assert runs.exit_code(runs.start(command, log=tmp_path / "log", prepare=faults.fill_the_disk)) == 1
    (message,) = (tmp_path / "log").read_text().splitlines()
    assert "File too large" in message and str(tmp_path / "run") in message
    assert (tmp_path / "run" / "last.ckpt").read_bytes() == before


@pytest.mark.slow
def test_a_read_only_folder_is_named(tmp_path):
    (tmp_path / "sealed").mkdir(mode=0o555)
    command = ["fit", f"--run_dir={tmp_path / 'sealed' / 'run'}", *SINE]
    assert runs.exit_code(runs.start(command, log=tmp_path / "log", prepare=faults.give_up_root)) == 1
    assert "metaprox: error: [Errno 13] Permission denied" in (tmp_path / "log").read_text()


def test_weights_that_trained_on_the_test_classes_are_refused(data_root, tmp_path):
    small = ["--experiment=omniglot", f"--data.root={data_root}", "--model.backbone.width=4", "--trainer.max_steps=1"]
    small += ["--data.ways=2", "--data.queries=1", "--data.val_tasks=0", "--data.test_tasks=2", *runs.QUICK]
    usual, shuffled, checkpoint = tmp_path / "usual", tmp_path / "shuffled", tmp_path / "usual" / "last.ckpt"
    runs.fit(usual, *small)
    small.append("--data.split=random")
    for start in f"--init_from={usual}", f"--ckpt_path={checkpoint}":
        assert "trained on some of the classes" in runs.refusal("fit", f"--run_dir={shuffled}", *small, start)
    assert not shuffled.exists()
    runs.fit(shuffled, *small)
    assert "trained on some" in runs.refusal("test", f"--run_dir={shuffled}", f"--ckpt_path={checkpoint}")
    assert runs.retest(shuffled, tmp_path / "out.json", "--ckpt_path=last")["tasks"] == 2


def test_a_start_whose_own_start_trained_on_the_test_classes_is_refused(data_root, tmp_path):
    small = ["--experiment=omniglot", f"--data.root={data_root}", "--model.backbone.width=4", "--trainer.max_steps=1"]
    small += ["--data.ways=2", "--data.queries=1", "--data.val_tasks=0", "--data.test_tasks=2", *runs.QUICK]
    runs.fit(tmp_path / "first", *small, "--data.split=lake")
    runs.fit(tmp_path / "second", *small, f"--init_from={tmp_path / 'first'}")
    config = tmp_path / "first" / "config.yaml"
    config.write_text(config.read_text().replace("split: lake", "split: random"))
    with pytest.raises(SystemExit, match="first trained on some of the classes"):
        runs.fit(tmp_path / "third", *small, f"--init_from={tmp_path / 'second'}")
    with pytest.raises(SystemExit, match="first trained on some of the classes"):
        runs.retest(tmp_path / "second", tmp_path / "out.json")
    (tmp_path / "first" / "best.pt").write_bytes((tmp_path / "second" / "last.ckpt").read_bytes())  # another run's now
    assert runs.retest(tmp_path / "second", tmp_path / "out.json")["tasks"] == 2
