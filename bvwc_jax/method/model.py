"""The one definition of an answer."""

import dataclasses
from typing import Any, NamedTuple

import jax
from jax import Array

from bvwc_jax.core.errors import require
from bvwc_jax.core.meshes import on_one_device
from bvwc_jax.encoder.encoder import PureEncoder, begin, describe, pool
from bvwc_jax.encoder.steps import Runner
from bvwc_jax.encoder.summary import Summary, summary
from bvwc_jax.heads.head import Head
from bvwc_jax.heads.novelty import Novelty

Deciders = tuple[Head, Novelty | None]


class Judgement(NamedTuple):
    """All that a model says of one image.

    Attributes:
      scores: [classes], with any thresholds in them.
      probabilities: [classes], if it is calibrated.
      novelty: How unlike the training images it is, if the model can tell.
    """

    scores: Any
    probabilities: Any
    novelty: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PureModel:
    """A pytree that can be called. These fields are all that an answer depends on.

    Attributes:
      encoder: From pixels to a feature.
      head: From that to scores.
      reference: What novelty is measured against.
    """

    encoder: PureEncoder
    head: Head
    reference: Novelty | None

    def judge(self, pixels: Any) -> Judgement:
        """Returns one image's `scores`, `probabilities` and `novelty`.

        `pixels` is as for `Encoder`. What the model cannot tell is None.
        """
        return self._judge(pixels, self.deciders(self.reference is not None))

    def __call__(self, pixels: Any) -> Array:
        """Returns `judge(pixels).scores`."""
        return self._judge(pixels, self.deciders(False)).scores

    def _judge(self, pixels: Any, deciders: Deciders) -> Judgement:
        encoder = self.encoder.pure
        image = encoder.checked(pixels, deciders[1] is not None)
        return on_one_device(_judgement, encoder, image, deciders)

    def deciders(self, novelty: bool) -> Deciders:
        """The head, and the reference if novelty is asked for or the head reads it."""
        needed = novelty or self.head.reads_novelty
        require(
            self.reference is not None or not needed,
            "This model cannot tell novelty: it is from an earlier release, or had "
            "keep.novelty=false. Train it again; with --encoder, that is quick.",
        )
        return self.head, self.reference if needed else None


def observe(encoder: PureEncoder, image: Any, run: Runner, summed: bool) -> Any:
    """What `decide` reads of a framed image: its feature, and perhaps its summary."""
    described = describe(encoder, image, run)
    feature = pool(encoder, described, run)
    return feature, summary(encoder, image, run, described[0]) if summed else None


def decide(
    feature: Array, whole: Summary | None, deciders: Deciders, _: None = None
) -> Judgement:
    """The last step. The host may take it for many images at once."""
    (head, reference), novelty = deciders, None
    margins = head.margins(feature[None])[0]
    if reference is not None and whole is not None:
        novelty = reference.join(reference.measures(whole, head.uncertainty(margins)))
    scores = head.scores(margins, novelty)
    return Judgement(scores, head.probabilities(scores), novelty)


def judgement(encoder: PureEncoder, image: Any, run: Runner, deciders: Deciders) -> Any:
    """The `Judgement` of a framed image."""
    observed = observe(encoder, image, run, deciders[1] is not None)
    return run(decide, observed, deciders, None)


@jax.jit
def _judgement(encoder: PureEncoder, pixels: Any, deciders: Deciders) -> Judgement:
    return judgement(*begin(encoder, pixels), deciders)
