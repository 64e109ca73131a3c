import pytest
import torch
import torch.nn.functional as F

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError
from metaprox.methods.simpleshot import SimpleShot
from metaprox.methods.whole_class import WholeClass
from metaprox.nn.backbones import Conv4, Identity
from metaprox.nn.crops import random_crops

SPEC = TaskSpec("classification", (1, 32, 32), 3, 8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(images):
    labels = torch.arange(8)[None]
    return Episode(images[None, :0], labels[:, :0], images[None], labels)


def loss_and_inputs(method, images):
    seen = []
    method.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return method.loss(batch(images)), seen[0]


@pytest.mark.parametrize("scale", [None, 10.0])
def test_only_cosine_logits_ignore_the_length_of_an_embedding(scale):
    method, images = WholeClass(Identity(SPEC.input_shape), SPEC, cosine_scale=scale), torch.randn(8, 1, 32, 32)
    assert torch.isclose(method.loss(batch(images)), method.loss(batch(5 * images))) == (scale is not None)


def test_mixup_blends_labels_as_it_blends_images():
    images = torch.eye(8, 1024).view(8, 1, 32, 32)  # so that an image's first pixels are its one-hot label
    method = WholeClass(Identity(SPEC.input_shape), SPEC, mixup=0.5)
    loss, seen = loss_and_inputs(method, images)
    blends = seen.flatten(1)[:, :8]
    assert (blends > 0).sum(1).tolist() == [2] * 4 + [1] * 4
    assert torch.equal(images.flatten(1), torch.eye(8, 1024))
    torch.testing.assert_close(loss, F.cross_entropy(method.classifier(seen.flatten(1)), blends))


def test_the_images_that_are_not_mixed_are_turned():
    images = torch.randn(8, 1, 32, 32)
    _, seen = loss_and_inputs(WholeClass(Identity(SPEC.input_shape), SPEC, mixup=0.5, rotation=1), images)
    assert all(torch.equal(seen[4 + turn], images[4 + turn].rot90(turn, (1, 2))) for turn in range(4))


@pytest.mark.parametrize("scale", [None, 10.0])
def test_each_turn_of_a_class_is_a_class_of_its_own(scale):
    method = WholeClass(Identity(SPEC.input_shape), SPEC, turned=0.5, cosine_scale=scale)
    images, turns = torch.randn(8, 1, 32, 32), torch.tensor([0, 0, 0, 0, 1, 2, 3, 1])
    loss, seen = loss_and_inputs(method, images)
    assert all(torch.equal(seen[i], images[i].rot90(int(turn), (1, 2))) for i, turn in enumerate(turns))
    z, layers = seen.flatten(1), (method.classifier, method.turned_classes)
    logits = [scale * F.cosine_similarity(z[:, None], one.weight, dim=2) if scale else one(z) for one in layers]
    torch.testing.assert_close(loss, F.cross_entropy(torch.cat(logits, dim=1), torch.arange(8) + 8 * turns))


@pytest.mark.parametrize("crop", [None, 0.5])
@pytest.mark.parametrize(("progress", "size"), [(0.79, 16), (0.8, 32)])
def test_images_are_small_until_the_last_steps(crop, progress, size):
    method = WholeClass(Conv4(SPEC.input_shape, width=4, pool=1), SPEC, crop=crop, small_size=16)
    method.set_progress(progress)
    assert loss_and_inputs(method, torch.randn(8, 1, 32, 32))[1].shape == (8, 1, size, size)


@pytest.mark.parametrize(("progress", "size"), [(0, 16), (0.3, 24), (0.99, 24)])
def test_images_grow_through_a_list_of_sizes(progress, size):
    method = WholeClass(Conv4(SPEC.input_shape, width=4, pool=1), SPEC, small_size=[16, 24], small_until=[0.3, 1])
    method.set_progress(progress)
    assert loss_and_inputs(method, torch.randn(8, 1, 32, 32))[1].shape == (8, 1, size, size)


def test_a_crop_that_is_shrunk_far_skips_no_pixels():
    stripes = (torch.arange(32.0) % 2).expand(8, 1, 32, 32)
    torch.testing.assert_close(random_crops(stripes, 0.5, (12, 12)), torch.full((8, 1, 12, 12), 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"small_size": 16}, "backbone.pool"),
        ({"small_size": [16, 24]}, "one share for each"),
        ({"small_size": [16, 24], "small_until": [0.5, 0.4]}, "rises"),
        ({"crop": 2}, "share"),
        ({"turned": 0.5, "rotation": 1}, "both turn"),
        ({"mixup": 1, "rotation": 1}, "no image"),
    ],
)
def test_senseless_options_are_refused(options, message):
    with pytest.raises(MetaProxError, match=message):
        WholeClass(Conv4(SPEC.input_shape, width=4), SPEC, **options)


def test_simpleshot_learns_its_mean_afresh_from_a_start_with_other_features():
    start = WholeClass(Conv4(SPEC.input_shape, width=4), SPEC)
    start.centring.batches += 1000
    method = SimpleShot(Conv4(SPEC.input_shape, width=4, moments=0.3), SPEC)
    method.inherit(start.state_dict())
    method.centring(torch.ones(2, method.features))
    assert (method.centring.mean == 1).all()
