import pytest

from metaprox.errors import MetaProxError


@pytest.fixture
def add_images(add_run):
    def add(score, method="metaprox", experiment="miniimagenet_conv4", protocol=(), **entries):
        protocol = {"data": "MiniImageNet", "ways": 5, "shots": 1, **dict(protocol)}
        return add_run([score, score], method, experiment, protocol, metric="accuracy", **entries)

    return add


def test_a_table_is_named_by_its_data_and_not_by_its_experiment(add_run, written):
    add_run([1, 2], protocol={"data": "Tides"})
    add_run([1, 2], experiment="table", protocol={"data": "Table"}, settings={"data": {"path": "/a/shops.csv"}})
    assert set(written().tables) == {"Tides 5-shot", "shops.csv 5-shot"}


def test_transductive_rows_are_ranked_and_compared_only_with_each_other(tmp_path, add_images, written):
    add_images(0.5), add_images(0.4, "protonet")
    add_images(0.7, "tim", transductive=True), add_images(0.6, transductive=True)
    page = written()
    title = "mini-ImageNet 1-shot, Conv4"
    assert set(page.column(title, "Difference from MetaProx")) == {"MetaProx", "ProtoNet"}
    differences = page.column(f"{title}, transductive", "Difference from MetaProx (transductive)")
    assert differences == {"TIM (transductive)": "+10.00 ± 0.00†", "MetaProx (transductive)": ""}
    text = (tmp_path / "out.md").read_text(encoding="utf-8")
    assert (text.count("**50.00"), text.count("**70.00"), text.count("**")) == (2, 2, 8)


def test_a_published_score_stands_only_beside_a_run_with_its_kind_of_batch_norm(add_images, written):
    omniglot = {"experiment": "omniglot", "protocol": {"data": "Omniglot", "split": "random"}}
    add_images(0.9, "maml", **omniglot), add_images(0.95, "maml", **omniglot, transductive=True)
    column = written().column("Omniglot's random split, 5-way", "1-shot")
    assert (column["MAML"], column["MAML (transductive)"]) == ("90.00 ± 5.00†", "95.00 ± 5.00† / published: 98.7")
    assert column["Reptile"] == "not run / published: 95.39" and "Omniglot 5-way" not in written().tables


def test_a_published_score_stands_only_beside_a_run_on_its_split(add_images, written):
    add_images(0.9, "maml", experiment="omniglot", protocol={"data": "Omniglot"}, transductive=True)
    column = written().column("Omniglot 5-way", "1-shot")
    assert (column["MAML (transductive)"], column["ProtoNet"]) == ("90.00 ± 5.00†", "not run / published: 98.8")


@pytest.mark.parametrize(
    ("entries", "title"),
    [
        ({"protocol": {"dirichlet": 2.0}}, "mini-ImageNet 5-way 1-shot, unbalanced queries (Dirichlet 2)"),
        ({"protocol": {"data": "Omniglot", "split": "lake"}}, "Omniglot 5-way 1-shot, Lake's split"),
        ({"protocol": {"data": "CIFARFS"}, "same_data": False}, "CIFAR-FS 5-way 1-shot, trained on mini-ImageNet"),
        ({"backbone_of": {"method": "r2d2", "recipe": "a"}}, "mini-ImageNet 5-way 1-shot, on the Conv4 of R2D2"),
    ],
)
def test_another_kind_of_test_gets_a_table_without_published_scores(add_images, written, entries, title):
    add_images(0.5, "protonet", **entries)
    page = written()
    assert list(page.tables) == [title] and "ProtoNet" in page.tables[title]
    assert not {"Paper", "Published"} & set(page.tables[title]["Method"])


def test_methods_on_one_backbone_have_a_column_for_each_number_of_shots(add_images, written):
    lent = {"experiment": "miniimagenet_conv4_tuned", "backbone_of": {"method": "metaprox", "recipe": "a"}, "steps": 0}
    add_images(0.5, "simpleshot", **lent), add_images(0.6, "protonet", **lent, changed={"model.method.scale": 2})
    add_images(0.7, "simpleshot", protocol={"shots": 5}, **lent)
    column = written().column("mini-ImageNet, on the Conv4 of MetaProx, tuned", "5-way 5-shot")
    assert column == {"SimpleShot": "70.00 ± 5.00†", "ProtoNet (scale=2)": "not run"}


def test_the_baseline_can_be_chosen(add_run, written):
    add_run([0.1, 0.1]), add_run([0.3, 0.3], "maml")
    assert written(baseline="maml").column("Sine 5-shot", "Difference from MAML")["MetaProx"] == "−0.200 ± 0.000†"
    with pytest.raises(MetaProxError, match="choices for --baseline: maml, metaprox"):
        written(baseline="mamml")


@pytest.mark.parametrize(
    "trainer",
    [
        {"log_every_n_steps": 1, "logger": {"class_path": "CSVLogger"}},
        {"callbacks": {"class_path": "pl.ModelCheckpoint", "init_args": {"save_top_k": 2}}},
        {"callbacks": [{"class_path": "mine.Printer"}]},
    ],
)
def test_a_logger_or_callback_makes_no_new_row(add_run, written, trainer):
    add_run([0.1, 0.1])
    add_run([0.1, 0.1], settings={"trainer": trainer}), add_run([0.3, 0.3], settings={"trainer": trainer}, seed=1)
    page = written()
    assert page.column("Sine 5-shot", "Seeds") == {"MetaProx": "2", "Bayes floor": ""}
    assert ("Runs of MetaProx had the callbacks" in page.text) == ("callbacks" in trainer)


def test_a_callback_that_changes_a_seeds_score_keeps_its_row(add_run, written):
    add_run([0.1, 0.1]), add_run([0.2, 0.2], settings={"trainer": {"callbacks": [{"class_path": "mine.Noise"}]}})
    assert {"MetaProx", "MetaProx (callbacks=Noise)"} <= written().column("Sine 5-shot", "MSE").keys()
