import itertools
import random
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from synthetic import write_mini_imagenet
from torch.utils.data import TensorDataset

from metaprox.data import MiniImageNet, Omniglot, TaskSetSource
from metaprox.data.benchmarks.omniglot import vinyals_split
from metaprox.data.groups import Groups, distinct
from metaprox.errors import MetaProxError


def prepared(source, root, **options):
    source = source(root=str(root), **{"sampler": "groups", **options})
    source.prepare()
    return source


def test_every_ordered_sample_is_equally_likely():
    grid = np.array(list(itertools.product(*((np.arange(free) + 0.5) / free for free in (5, 4, 3)))))
    assert sorted(map(tuple, distinct(grid, 5).tolist())) == list(itertools.permutations(range(5), 3))


def test_groups_of_unequal_and_huge_sizes():
    groups = Groups([3, 10**12, 4, 7])
    rows = groups.draw(0, "train", np.arange(2000), 2, 3)
    owners = groups.group_of(rows)
    assert (owners == owners[..., :1]).all() and (owners[:, 0] != owners[:, 1]).all() and rows.max() < groups.total
    assert (np.diff(np.sort(rows)) > 0).all()
    assert np.bincount(owners[..., 0].ravel()) == pytest.approx([1000] * 4, rel=0.1)
    with pytest.raises(ValueError, match="4 distinct members from 3"):
        groups.draw(0, "train", np.arange(50), 2, 4)


@pytest.mark.parametrize("sampler", ["learn2learn", "groups"])
@pytest.mark.slow
def test_episodes_are_disjoint_and_nothing_but_the_image_tells_a_label(sampler, benchmarks):
    if sampler == "learn2learn":
        pytest.importorskip("learn2learn")
    episode = prepared(MiniImageNet, benchmarks, sampler=sampler, shots=2, queries=3).draw("test", np.arange(2000), 0)
    rows, labels = torch.cat(episode[0:4:2], dim=1), torch.cat(episode[1:4:2], dim=1)
    classes = rows // 20
    assert (rows.sort().values.diff() > 0).all() and episode.jitter is None
    assert torch.equal(classes[:, None] == classes[..., None], labels[:, None] == labels[..., None])
    assert (episode.support_y.sort().values == torch.arange(5).repeat_interleave(2)).all()
    assert (episode.query_y.sort().values == torch.arange(5).repeat_interleave(3)).all()
    assert (labels == classes).float().mean() == pytest.approx(0.2, abs=0.02)
    assert labels.float().mean(0).tolist() == pytest.approx([2] * 25, abs=0.15)


def test_training_tasks_may_have_another_size(benchmarks):
    source = prepared(MiniImageNet, benchmarks, ways=2, shots=1, train_ways=4, train_shots=3, train_queries=2)
    train, test = (source.draw(split, np.arange(1), 0) for split in ("train", "test"))
    assert (train.outputs, train.support_y.numel(), train.query_y.numel(), train.jitter.shape[1]) == (4, 12, 8, 20)
    assert (test.outputs, test.support_y.numel(), test.query_y.numel()) == (2, 2, 30)


def test_an_epoch_of_whole_class_batches_repeats_no_image(benchmarks):
    source = prepared(Omniglot, benchmarks, whole_class_batch=32)
    first, second = source.draw("train", np.arange(24), 0).query_x.view(2, -1)  # 12 batches fit in 400 images
    assert len(first.unique()) == len(second.unique()) == 384 and not torch.equal(first, second)
    assert torch.equal(source.draw("train", np.array([12]), 0).query_x[0], second[:32])


@pytest.mark.parametrize("sampler", ["groups", "learn2learn"])
@pytest.mark.parametrize(("asked", "used"), [(6, 6), (1, 3), (99, 20)])
def test_training_tasks_keep_to_the_first_images_of_each_class(benchmarks, sampler, asked, used):
    source = prepared(Omniglot, benchmarks, train_images=asked, shots=1, queries=2, sampler=sampler)
    queries = source.draw("train", np.arange(999), 0).query_x
    assert queries.unique().tolist() == source.training_rows().tolist() == [r for r in range(400) if r % 20 < used]
    assert all(len((task // 20).unique()) == 5 for task in queries)
    assert (source.draw("val", np.arange(99), 0).query_x % 20).max() == 19


def test_whole_class_batches(benchmarks):
    source = prepared(Omniglot, benchmarks, whole_class_batch=32, augment=True)
    episode = source.draw("train", np.arange(3), 0)
    assert episode.outputs == source.spec.train_classes == 20
    assert torch.equal(episode.query_y, episode.query_x // 20)
    gathered = source.gather("train", episode)
    assert gathered.support_x.shape == (3, 0, 1, 28, 28) and gathered.query_x.shape == (3, 32, 1, 28, 28)
    assert source.draw("val", np.arange(3), 0).outputs == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ways": 7}, "5 classes, 2 too few for 7 ways. Lower --data.ways"),
        ({"train_ways": 6}, "Lower --data.train_ways"),
        ({"shots": 8}, "'n00000000' of the train split has 20 images, 3 too few"),
        ({"whole_class_batch": 101}, "only 100 images"),
    ],
)
def test_impossible_episodes_are_refused(options, message, benchmarks):
    with pytest.raises(MetaProxError, match=message):
        prepared(MiniImageNet, benchmarks, **options)


def test_without_learn2learn_both_ways_out_are_given(benchmarks, monkeypatch):
    monkeypatch.setitem(sys.modules, "learn2learn", None)
    with pytest.raises(MetaProxError, match="(?s)--data.sampler=groups.*pip install"):
        prepared(Omniglot, benchmarks, sampler="learn2learn")


def test_omniglot_rotations_are_classes_and_ink_is_one(benchmarks):
    source = prepared(Omniglot, benchmarks)
    assert list(source.classes("val"))[5] == "Hebrew/character01/rot090"
    images = source.inputs("val", torch.arange(400)).unflatten(0, (4, 100))
    stored = source.image_format.read(benchmarks / "omniglot/images_background/Hebrew/character01/01.png")
    torch.testing.assert_close(images[0, 0, 0], 1 - torch.from_numpy(stored[..., 0]) / 255)
    for turn in range(4):
        assert torch.equal(images[turn], images[0].rot90(turn, (2, 3)))


@pytest.mark.parametrize(
    ("part", "character", "split"),
    [
        ("images_background", "Tifinagh/character01", "train"),
        ("images_background", "Early_Aramaic/character22", "val"),
        ("images_evaluation", "Glagolitic/character45", "train"),
        ("images_evaluation", "Gurmukhi/character41", "train"),
        ("images_evaluation", "Gurmukhi/character42", "test"),
        ("images_evaluation", "ULOG/character01", "test"),
    ],
)
def test_vinyals_split(part, character, split):
    assert vinyals_split(part, character) == split


@pytest.mark.parametrize("layout", ["split", "folders"])
@pytest.mark.slow
def test_mini_imagenet_layouts_agree(layout, benchmarks, tmp_path):
    source = prepared(MiniImageNet, write_mini_imagenet(tmp_path, layout=layout))
    assert source.fingerprint() == prepared(MiniImageNet, benchmarks).fingerprint()


def test_a_copy_split_by_image_is_refused(tmp_path):
    folder = write_mini_imagenet(tmp_path, size=8, layout="folders") / "mini-imagenet/test"
    (folder / "n00000010").rename(folder / "n00000001")
    with pytest.raises(MetaProxError, match="'n00000001' is in both the train and the test split"):
        prepared(MiniImageNet, tmp_path)


@dataclass(kw_only=True, eq=False)
class Numbers(TaskSetSource):
    """An input is its class, its row and noise from each global generator."""

    def taskset(self, split):
        from learn2learn.data import MetaDataset, Taskset, transforms

        class Noisy(TensorDataset):
            def __getitem__(self, row):
                return torch.tensor([row // 10, row, random.random(), np.random.rand(), torch.rand(())]), row // 10

        data = MetaDataset(Noisy(torch.arange(80)))
        steps = [transforms.FusedNWaysKShots(data, n=3, k=4), transforms.LoadData(data), transforms.RemapLabels(data)]
        return Taskset(data, steps, num_tasks=2)


@pytest.mark.slow
def test_a_task_set_of_the_users_own():
    pytest.importorskip("learn2learn")
    source = Numbers(ways=3, shots=1, queries=3)
    source.prepare()
    before = random.getstate(), np.random.get_state()[1:3], torch.get_rng_state()
    episode = source.gather("train", source.draw("train", np.arange(20), 1))
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[2])
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])
    torch.testing.assert_close(episode.split(1)[9], source.gather("train", source.draw("train", np.array([9]), 1)))
    x, y = torch.cat(episode[0:4:2], dim=1), torch.cat(episode[1:4:2], dim=1)
    assert torch.equal(x[:, None, :, 0] == x[:, :, None, 0], y[:, None] == y[..., None])
    rows = x[..., 1].sort().values
    assert (rows.diff() > 0).all() and len(rows.unique(dim=0)) == 20 and source.spec.input_shape == (5,)
    with pytest.raises(MetaProxError, match="must give 5 classes"):
        Numbers().prepare()
