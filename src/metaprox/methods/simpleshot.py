"""SimpleShot (Wang et al., 2019), on which the other methods that need no meta-training build."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.functional import normalize

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError
from metaprox.methods.base import Predictor
from metaprox.methods.whole_class import WholeClass
from metaprox.nn.priors import class_centroids


class SimpleShot(WholeClass):
    """The nearest centroid in cosine, on centred embeddings of length 1. Training classifies all training classes.

    Args:
        centre: Subtract the mean embedding of the training images.
        cosine_scale: If given, training uses a cosine classifier of this scale in place of a linear one.
        mirror: In evaluation, average the embeddings of each image and its mirror image.
    """

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        centre: bool = True,
        cosine_scale: float | None = None,
        mirror: bool = False,
    ) -> None:
        super().__init__(backbone, spec, cosine_scale=cosine_scale)
        self.centre = centre
        self.use_mirror(mirror)

    def loss(self, episode: Episode) -> Tensor:
        if episode.support_x.shape[1]:
            raise MetaProxError(f"{type(self).__name__} trains on images, not tasks. Set --data.whole_class_batch=64.")
        return super().loss(episode)

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        shapes = {name: weight.shape for name, weight in self.state_dict().items()}
        fitting = {name: new for name, new in weights.items() if new.shape == shapes.get(name)}
        if "centring.mean" not in fitting:  # the next batch must then replace the mean whole
            fitting.pop("centring.batches", None)
        self.load_state_dict(fitting, strict=False)

    def embed(self, x: Tensor) -> Tensor:
        z = super().embed(x)
        return normalize(z - self.centring.mean if self.centre else z, dim=-1)

    def targets(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Tensor:
        """One-hot, (tasks, n, classes)."""
        return self.objective.targets(support_y, outputs).to(support_z.dtype)

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        centroids = normalize(class_centroids(support_z, self.targets(support_z, support_y, outputs)), dim=-1)
        return lambda query_z: (centroids @ query_z.mT).mT
