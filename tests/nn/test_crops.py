import torch

from metaprox.nn.crops import random_crops, resized_crops


def test_a_window_at_its_own_size_is_a_slice():
    images = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    window = resized_crops(images, torch.tensor([[0.5, 0.25]]), torch.tensor([[1.0, -1.0]]), (2, 4))
    torch.testing.assert_close(window, images[..., :2, 4:])


def test_random_windows_cover_the_asked_range_of_areas():
    torch.manual_seed(0)
    places = torch.stack(torch.meshgrid(*[torch.arange(64.0) / 64] * 2, indexing="ij"))
    windows = random_crops(places.expand(500, -1, -1, -1), 0.3, (32, 32))
    areas = ((windows[..., -1, -1] - windows[..., 0, 0]) * 32 / 31).prod(1)
    assert 0.299 < areas.min() < 0.32 and 0.95 < areas.max() <= 1
