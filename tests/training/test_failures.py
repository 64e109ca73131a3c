"""A failure names its cause, exits non-zero and leaves earlier results whole."""

import os
import shutil
from pathlib import Path

import faults
import pytest
import runs
import synthetic
from runs import SINE

from metaprox.cli import main

ENDLESS = [*SINE, "--trainer.max_steps=10000000", "--early_stopping.patience=null", "--trainer.val_check_interval=50"]


def refusal(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert isinstance(stop.value.code, str), "only a message makes the status non-zero"
    assert len(stop.value.code) < 700
    return stop.value.code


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


def test_changed_data_is_noticed_and_moved_data_is_not(tmp_path):
    def arguments(root):
        return [*SINE, "--experiment=sale", f"--data.root={root}"]

    runs.fit(tmp_path / "run", *arguments(synthetic.write_sale(tmp_path / "here")))
    runs.fit(tmp_path / "run", *arguments(synthetic.write_sale(tmp_path / "there")))
    longer = arguments(synthetic.write_sale(tmp_path / "here", products=50))
    assert "the data is different" in refusal("fit", f"--run_dir={tmp_path / 'run'}", *longer)


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "holds config.yaml" in refusal("fit", f"--run_dir={tmp_path}", *SINE)
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["last.ckpt", "best.pt", "run.json", "config.yaml"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_named(unfinished, name, share):
    os.truncate(unfinished / name, int(share * (unfinished / name).stat().st_size))
    assert str(unfinished / name) in refusal("fit", f"--run_dir={unfinished}", *SINE)


def test_two_commands_cannot_write_one_folder(tmp_path):
    first = runs.start(["fit", f"--run_dir={tmp_path / 'run'}", *ENDLESS], log=tmp_path / "log")
    try:
        runs.wait_until((tmp_path / "run" / "last.ckpt").exists, first)
        assert "Another command is writing" in refusal("fit", f"--run_dir={tmp_path / 'run'}", *ENDLESS)
        assert first.is_alive()
    finally:
        first.kill()


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path):
    command = ["fit", f"--run_dir={tmp_path / 'run'}", *ENDLESS]
    first = runs.start(command, log=tmp_path / "first.log")
    runs.wait_until((tmp_path / "run" / "last.ckpt").exists, first)
    first.kill(), first.join()
    before = (tmp_path / "run" / "last.ckpt").read_bytes()
    assert runs.exit_code(runs.start(command, log=tmp_path / "log", prepare=faults.fill_the_disk)) == 1
    (message,) = (tmp_path / "log").read_text().splitlines()
    assert "File too large" in message and str(tmp_path / "run") in message
    assert (tmp_path / "run" / "last.ckpt").read_bytes() == before


def test_a_read_only_folder_is_named(tmp_path):
    (tmp_path / "sealed").mkdir(mode=0o555)
    command = ["fit", f"--run_dir={tmp_path / 'sealed' / 'run'}", *SINE]
    assert runs.exit_code(runs.start(command, log=tmp_path / "log", prepare=faults.give_up_root)) == 1
    assert "metaprox: error: [Errno 13] Permission denied" in (tmp_path / "log").read_text()
