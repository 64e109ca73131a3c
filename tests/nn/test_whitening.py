import pytest
import torch
from sklearn.decomposition import PCA

from metaprox.nn.whitening import Whitening


@pytest.mark.parametrize(("images", "features"), [(200, 12), (9, 30), (120, 100)])
def test_each_principal_direction_is_damped_by_its_variance(images, features):
    z = torch.randn(images, features, generator=torch.Generator().manual_seed(0)) * 0.9 ** torch.arange(features) + 3
    whitening = Whitening(features)
    assert not whitening.is_fitted and torch.equal(whitening(z), z)
    whitening.fit(z)
    pca = PCA(svd_solver="full").fit(z)
    factors = (1 + pca.explained_variance_ / (0.4 * pca.explained_variance_[0])) ** -0.5
    expected = torch.tensor(pca.transform(z) * factors @ pca.components_).float()
    assert whitening.is_fitted
    torch.testing.assert_close(whitening(z), expected, atol=1e-4, rtol=0)
