"""A channel: one descriptor, transform, coder and pooling, with their settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from bvwc_jax.coding.coder import Coder
from bvwc_jax.coding.vocabulary import Vocabulary
from bvwc_jax.core.settings import Settings, read, setting, values_of
from bvwc_jax.core.stages import read_stage, stage_values
from bvwc_jax.descriptors import views
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.descriptors.transforms import Transform, Whitening
from bvwc_jax.descriptors.views import View
from bvwc_jax.encoder import steps
from bvwc_jax.pooling.pooling import Pooling


class ChannelBlend(Settings):
    """The settings for how a channel's feature is averaged and weighted."""

    section = "pooling"

    views: str = setting("one", choices=views.VIEWS)
    weight: float = setting(1.0, least=0, traced=True)


@dataclasses.dataclass(frozen=True)
class Channel:
    """All that a channel needs besides its arrays."""

    descriptor: Descriptor
    transform: Transform
    coder: Coder
    pooling: Pooling
    blend: ChannelBlend

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Channel":
        """Makes one from values by dotted key."""
        kinds: Any = Descriptor, Coder, Pooling
        descriptor, coder, pooling = (read_stage(kind, values) for kind in kinds)
        transform, blend = read(Transform, values), read(ChannelBlend, values)
        return cls(descriptor, transform, coder, pooling, blend)

    def values(self) -> dict[str, Any]:
        """The reverse of `read`."""
        named = stage_values(self.descriptor) | stage_values(self.coder)
        named |= stage_values(self.pooling)
        return named | values_of(self.transform) | values_of(self.blend)

    @property
    def point_width(self) -> int:
        """The length of a descriptor after its transforms."""
        return self.transform.width(self.descriptor.width)

    @property
    def moves(self) -> tuple[tuple[int, int, int], ...]:
        """The mirror images and turns that its feature is averaged over."""
        return views.VIEWS[self.blend.views]

    def each_view(self, function: Callable[..., Any], run: steps.Runner) -> list[Any]:
        """Calls `function` for each view. The unchanged image is passed as None."""
        if len(self.moves) == 1:
            return [function(None)]
        chosen = [views.make_view(self.descriptor, move) for move in self.moves]
        return run.each_view(function, chosen)

    def shared(self, image: DescribedImage, run: steps.Runner) -> DescribedImage:
        """Applies the transforms that are the same in every view."""
        return run(steps.root, [image], None, None) if self.transform.root else image

    def locate(
        self,
        image: DescribedImage,
        view: Any,
        vocabulary: Vocabulary,
        run: steps.Runner,
    ) -> tuple[Any, Any]:
        """Transforms the descriptors for one view, and finds their nearest words."""
        if view is not None or self.transform.whiten_dim or self.transform.position:
            whitening = Whitening(vocabulary.whitening_mean, vocabulary.whitening)
            image = run(steps.prepare, [image], (view, whitening), self.transform)
        return image, run(steps.locate, [image], vocabulary, self.coder.nearest)

    def features(
        self, image: DescribedImage, vocabulary: Vocabulary, run: steps.Runner
    ) -> list[Any]:
        """The feature of each view of a described image."""
        image = self.shared(image, run)

        def feature(view: View | None) -> Any:
            located = self.locate(image, view, vocabulary, run)
            return run(steps.finish, located, vocabulary, (self.coder, self.pooling))

        return self.each_view(feature, run)

    def gradient_block(self, vocabulary: Vocabulary) -> str | None:
        """Returns the reason why no gradient reaches the descriptors, or None."""
        if vocabulary.first_level is not None:
            return "a first-level search replaces each descriptor by a word"
        if not (self.coder.differentiable or self.pooling.reads_points):
            return f"{self.coder.registered_name} coding gives constant weights"
        return None
