"""The image benchmarks, on made-up files in each layout that their users hold."""

import hashlib
import io
import pickle
import shutil
import tarfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic import class_images, write_cifar, write_cub, write_tiered_imagenet

from metaprox.config import recipes
from metaprox.data import CIFARFS, CUB, FC100, MiniImageNet, Omniglot, TieredImageNet
from metaprox.data.benchmarks import cifar
from metaprox.data.benchmarks.downloads import Remote
from metaprox.data.benchmarks.omniglot import random_splits
from metaprox.data.benchmarks.pickles import read_pickle
from metaprox.data.benchmarks.visiting import benchmark_to_test
from metaprox.data.source import SPLITS
from metaprox.errors import MetaProxError

LEAKING_SPLITS = [("vinyals", "lake"), ("vinyals", "random"), ("lake", "random"), ("random", "vinyals")]


def prepared(source, root, **options):
    source = source(root=str(root), **{"sampler": "groups", "ways": 2, "shots": 1, "queries": 1, **options})
    source.prepare()
    return source


def test_cifar_splits_have_their_published_sizes():
    assert Counter(CIFARFS._held_out.values()) == {"val": 16, "test": 20}
    assert Counter(FC100._held_out.values()) == {"val": 20, "test": 20}


@pytest.mark.parametrize("layout", ["png", "pooled", "pickle"])
def test_cifar_layouts_agree(layout, tmp_path):
    source = prepared(CIFARFS, write_cifar(tmp_path / "one", layout=layout))
    assert source.classes("val") == {"camel": 6, "crab": 6} and source.protocol()["partial"]
    np.testing.assert_array_equal(source.pixels("test", torch.arange(6)), class_images(4, 6, 32))
    assert source.fingerprint() == prepared(CIFARFS, write_cifar(tmp_path / "other")).fingerprint()


def test_cifar_is_downloaded(serve, tmp_path, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(write_cifar(tmp_path, layout="pickle") / "cifar-100-python", "cifar-100-python")
    body = packed.getvalue()
    monkeypatch.setattr(cifar, "REMOTE", Remote(serve(body), "md5", hashlib.md5(body).hexdigest()))
    assert prepared(FC100, tmp_path / "new", download=True).fingerprint() == prepared(FC100, tmp_path).fingerprint()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_are_read(protocol):
    content = {"a": np.arange(6, dtype=">i4").reshape(2, 3).T, "b": [np.int64(3), np.ones((2, 2), np.uint8)]}
    np.testing.assert_equal(read_pickle(io.BytesIO(pickle.dumps(content, protocol))), content)


def test_python_2_pickles_are_read():
    """CIFAR-100's and tiered-ImageNet's are such: their strings, a dtype's included, are bytes."""
    kind = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    body = b"\x80\x02}U\x04data" + array + b"(K\x01K\x02\x85" + kind + b"\x89U\x02\x07\xfetbs."
    np.testing.assert_equal(pickle.loads(body, encoding="latin1"), {"data": [7, 254]})
    np.testing.assert_equal(read_pickle(io.BytesIO(body)), {"data": [7, 254]})


def test_a_pickle_builds_no_other_object(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    file = write_cifar(tmp_path, layout="pickle") / "cifar-100-python" / "train"
    for body in pickle.dumps(Touch()), pickle.dumps(np.array([{}])), file.read_bytes()[:-99], b"":
        file.write_bytes(body)
        with pytest.raises(MetaProxError, match="Cannot read .*train"):
            prepared(CIFARFS, tmp_path)
    assert not (tmp_path / "opened").exists()


def test_another_benchmark_keeps_the_recipe_that_it_extends():
    ours, theirs = (recipes.compose(name, "metaoptnet_svm")["data"] for name in ("fc100_conv4", "miniimagenet_conv4"))
    assert ours == theirs | {"class_path": "metaprox.data.FC100"}


@pytest.mark.parametrize("layout", ["png", "npz", "folders"])
def test_tiered_imagenet_layouts_give_the_same_images(layout, tmp_path):
    source = prepared(TieredImageNet, write_tiered_imagenet(tmp_path, layout=layout))
    wanted = np.concatenate([class_images(label, 3, 84) for label in (4, 5)])
    np.testing.assert_array_equal(source.pixels("test", torch.arange(6)), wanted)
    assert list(source.classes("test").values()) == [3, 3]


def test_tiered_imagenet_keeps_the_names_that_zenodo_gives(tmp_path):
    before = prepared(TieredImageNet, write_tiered_imagenet(tmp_path)).fingerprint()
    for file in list(tmp_path.glob("tiered-imagenet/*")):
        file.rename(file.with_name(f"tiered-imagenet-{file.name}"))
    assert prepared(TieredImageNet, tmp_path).fingerprint() == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train_labels.pkl", {"labels": [0]}),
        ("train_labels.pkl", [0] * 6),
        ("train_images_png.pkl", [np.zeros((9, 1), np.uint8)] * 6),
        ("train_images.npz", "no archive"),
    ],
)
def test_damaged_tiered_imagenet_is_named(name, content, tmp_path):
    (write_tiered_imagenet(tmp_path) / "tiered-imagenet" / name).write_bytes(pickle.dumps(content))
    with pytest.raises(MetaProxError, match=f"Cannot read .*{name}"):
        prepared(TieredImageNet, tmp_path)


def test_cub_is_split_by_the_classes_numbers(tmp_path):
    source = prepared(CUB, write_cub(tmp_path))
    numbers = [[int(name[:3]) for name in source.classes(split)] for split in ("train", "val", "test")]
    assert numbers == [[1, 3, 5, 7], [2, 6], [4, 8]] and source.spec.input_shape == (3, 84, 84)


def test_lakes_split_tests_every_evaluation_alphabet(benchmarks, tmp_path):
    shutil.copytree(benchmarks / "omniglot", tmp_path / "omniglot")
    evaluation = tmp_path / "omniglot" / "images_evaluation"
    shutil.copytree(evaluation / "Tibetan", evaluation / "Angelic")
    for split, home in ("vinyals", "train"), ("lake", "test"):
        source = prepared(Omniglot, tmp_path, split=split)
        assert "Angelic/character01/rot000" in source.classes(home)
        assert source.protocol().get("split", "vinyals") == split


def test_the_random_split_has_the_published_sizes_in_any_order_and_cuts_across_alphabets():
    names = [f"Alphabet{number // 33}/character{number % 33:02}" for number in range(1623)]
    homes = random_splits(names)
    assert [homes.count(split) for split in SPLITS] == [1100, 100, 423]
    assert random_splits(names[::-1]) == homes[::-1]
    assert all({"train", "test"} <= set(homes[first : first + 33]) for first in range(0, 1617, 33))


def test_the_random_split_is_other_data_with_each_character_in_one_part(benchmarks):
    usual, shuffled = (prepared(Omniglot, benchmarks, split=split) for split in ("vinyals", "random"))
    before, after = ([name for part in SPLITS for name in source.classes(part)] for source in (usual, shuffled))
    assert sorted(before) == sorted(after) and before != after
    assert shuffled.protocol()["split"] == "random" and shuffled.fingerprint() != usual.fingerprint()


@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        (CIFARFS(), FC100()),
        (TieredImageNet(), MiniImageNet()),
        *((Omniglot(split=trained), Omniglot(split=tested)) for trained, tested in LEAKING_SPLITS),
    ],
)
def test_a_benchmark_that_shares_the_training_classes_is_refused(trained, tested):
    with pytest.raises(MetaProxError, match="trained on some of the classes"):
        benchmark_to_test(trained, tested)


@pytest.mark.parametrize("benchmark", [CIFARFS, Omniglot, TieredImageNet])
def test_a_visit_has_the_benchmarks_episodes_in_the_runs_format(benchmark, data_root):
    own = prepared(benchmark, data_root)
    visit = benchmark_to_test(CUB(), replace(own))
    ours, theirs = (source.draw("test", np.arange(5), 0).query_x.flatten() for source in (visit, own))
    assert torch.equal(ours, theirs) and visit.protocol() == own.protocol()
    stored = [Image.fromarray(pixels.squeeze(2).numpy()) for pixels in own.pixels("test", theirs)]
    np.testing.assert_array_equal(visit.pixels("test", ours), [CUB().image_format.read(image) for image in stored])
