"""Computes all that a model says of one image: scores, probabilities, novelty, map.

`predict`, `evaluate`, `explain` and the exports all use this one definition.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bvwc_jax.core.arguments import is_known, nan_unless
from bvwc_jax.core.errors import require
from bvwc_jax.core.meshes import on_one_device
from bvwc_jax.core.types import AnyArray
from bvwc_jax.descriptors.canvas import Canvas
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.encoder import PureEncoder, begin, describe, pool
from bvwc_jax.encoder.preprocessing import in_range
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.encoder.summary import ImageSummary, summary
from bvwc_jax.heads.coarse_map import CoarseMap
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Novelty
from bvwc_jax.method.tiles import stitched

Heads = tuple[Head, Novelty | None]

_ANY_SIZE = (320, 320)


class Judgement(NamedTuple):
    """All that a model says of one image.

    Attributes:
      scores: [classes], with any thresholds in them.
      probabilities: [classes], if it is calibrated.
      novelty: How unlike the training images it is, if the model keeps novelty.
      map: A detector's [height, width] values, which are above 0 where a defect is.

    Examples:
      >>> judgement = bv.load("model.npz").judge(bv.read_image("new/leaf.jpg"))
      >>> judgement.scores.shape, judgement.map
      ((4,), None)
    """

    # Arrays on a device from `judge`, and on the host where batches are collected.
    scores: Any
    probabilities: Any
    novelty: Any
    map: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PureModel:
    """The arrays and settings that a model's answers depend on, as a callable pytree.

    Attributes:
      encoder: From pixels to a feature.
      head: From that to scores.
      reference: What novelty is measured against.
    """

    encoder: PureEncoder
    head: Head
    reference: Novelty | None

    def judge(self, pixels: AnyArray) -> Judgement:
        """Returns one image's `scores`, `probabilities`, `novelty` and `map`.

        `pixels` is as for `Encoder`. A field that the model does not provide is None.
        """
        judged = self._judge(pixels, self.heads(self.reference is not None))
        return judged._replace(map=judged.map and judged.map.at(_sides(pixels)))

    def __call__(self, pixels: AnyArray | LocalFeatures) -> Array:
        """Returns `judge(pixels).scores`."""
        return self._judge(pixels, self.heads(False)).scores

    def _judge(self, pixels: AnyArray | LocalFeatures, heads: Heads) -> Judgement:
        encoder = self.encoder.pure
        image = encoder.checked(pixels, heads[1] is not None)
        return on_one_device(_judgement, encoder, image, heads)

    def heads(self, novelty: bool) -> Heads:
        """Returns the head, and the novelty reference if it is asked for or needed."""
        needed = novelty or self.head.reads_novelty
        require(
            self.reference is not None or not needed,
            "This model cannot tell novelty: it is from an earlier release, or had "
            "keep.novelty=false. Train it again; with --encoder, that is quick.",
        )
        return self.head, self.reference if needed else None


def observe(encoder: PureEncoder, image: Any, run: Runner, with_summary: bool) -> Any:
    """Returns an image's feature, and its summary for novelty or else None."""
    described = describe(encoder, image, run)
    feature = pool(encoder, described, run)
    return feature, summary(encoder, image, run, described[0]) if with_summary else None


def decide(
    feature: Array, whole: ImageSummary | None, heads: Heads, _: None = None
) -> Judgement:
    """Turns a feature and a summary into a `Judgement`, whose map is still coarse."""
    head, novelty = heads[0], _novelty(feature, whole, heads)
    if (field := head.field(feature)) is not None:
        return _mapped(field, novelty, head)
    scores = head.scores(head.margins(feature[None])[0], novelty)
    return Judgement(scores, head.probabilities(scores), novelty)


def _novelty(feature: Array, whole: ImageSummary | None, heads: Heads) -> Array | None:
    head, reference = heads
    if reference is None or whole is None:
        return None
    unsure = head.uncertainty(head.margins(feature[None])[0])
    return reference.combine(reference.measures(whole, unsure))


def _mapped(field: CoarseMap, novelty: Array | None, head: Head) -> Judgement:
    scores, shown = head.conclude(field, novelty)
    return Judgement(scores, None, novelty, shown)


def _decide_by_tiles(
    image: Canvas, arrays: tuple[PureEncoder, Any], _: None
) -> Judgement:
    encoder, (head, reference) = arrays

    def of_tile(tile: Canvas) -> tuple[Array, Array | None]:
        described = describe(encoder, tile, run := Runner())
        # The map spans the whole tile, even where the image does not.
        size = jnp.array(tile.grey.shape, jnp.int32)
        feature = pool(encoder, [x._replace(size=size) for x in described], run)
        whole = summary(encoder, tile, run, described[0]) if reference else None
        novelty = _novelty(feature, whole, arrays[1])
        if novelty is not None:
            # A partial tile would look novel because of its size alone.
            usual = jnp.minimum(novelty, jnp.mean(reference.held_out))
            novelty = jnp.where(jnp.all(tile.size == size), novelty, usual)
        return head.field(feature).values, novelty

    return _mapped(*stitched(image, head.base.shape, of_tile), head)


def judgement(
    encoder: PureEncoder, image: Canvas | LocalFeatures, run: Runner, heads: Heads
) -> Judgement:
    """What `decide` gives for a preprocessed image."""
    if encoder.preprocessing.tiled:
        return run(_decide_by_tiles, [image], (encoder.pure, heads), None)
    observed = observe(encoder, image, run, heads[1] is not None)
    return run(decide, observed, heads, None)


@jax.jit
def _judgement(encoder: PureEncoder, pixels: Any, heads: Heads) -> Judgement:
    judged = judgement(*begin(encoder, pixels), heads)
    return nan_unless(in_range(pixels), judged)


def _sides(image: AnyArray) -> Any:
    """Returns an image's (height, width), or a fixed shape if that is traced."""
    if not isinstance(image, LocalFeatures):
        return image.shape[:2]
    known = all(map(is_known, jax.tree.leaves(image.size)))
    return np.ceil(np.asarray(image.size)).astype(int).tolist() if known else _ANY_SIZE
