"""The settings that belong to no stage, and the list of all config keys."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bvwc_jax.codebooks.codebook import Codebook
from bvwc_jax.coding.coder import Coder
from bvwc_jax.core.errors import require
from bvwc_jax.core.settings import Settings, fields_of, setting
from bvwc_jax.core.stages import Stage
from bvwc_jax.descriptors.descriptor import Descriptor
from bvwc_jax.descriptors.transforms import Transform
from bvwc_jax.encoder.channel import ChannelBlend
from bvwc_jax.encoder.names import main_key
from bvwc_jax.heads.kernels import KERNELS, LINEAR
from bvwc_jax.pooling.pooling import Pooling

MAX_SIDE = 4096
HINGE = "squared_hinge"
# Each kind of stage, with the one that a config has unless it names another.
KINDS: dict[type[Stage], str] = {
    Descriptor: "hog",
    Codebook: "bilevel_spectral",
    Coder: "soft",
    Pooling: "max",
}
AFTER_THE_ENCODER = ("classifier.", "keep.", "runtime.")
# The sections that a channel can override. It inherits the rest from the main channel.
_BEFORE_CODING = ("descriptor", "transform", "codebook", "projection")
CHANNEL_SECTIONS = (*_BEFORE_CODING, "coding", "pooling")


class Image(Settings):
    """How images are read."""

    section = "image"

    max_side: int = setting(300, above=0, most=MAX_SIDE)
    min_side: int = setting(0, least=0)
    range: tuple[float, ...] = ()
    shrink_to_fit: bool = False
    profiles: bool = True
    by_area: bool = False
    tiles: bool = False
    ignore: tuple[float, ...] = ()
    # Training sets these.
    source_side: int = setting(0, least=0)
    longest: int = setting(MAX_SIDE, least=0, most=MAX_SIDE)
    range_learned: bool = False
    colorful: bool = False

    def check(self) -> None:
        boxes = self.ignore
        require(
            len(boxes) % 4 == 0
            and all(not isinstance(box, tuple) and 0 <= box <= 1 for box in boxes),
            "image.ignore must be top,left,bottom,right of each box, as shares from 0 "
            "to 1. To give a mask, use --ignore=MASK.png.",
        )
        limits = self.range
        plain = len(limits) == 2 and not any(
            isinstance(limit, tuple) for limit in limits
        )
        require(
            not limits or (plain and -1e30 < limits[0] < limits[1] < 1e30),
            f"image.range must be black,white, such as 0,4095, not {limits}.",
        )


class Choose(Settings):
    """What training chooses from its images."""

    section = "choose"

    positions: tuple[float, ...] = setting((), least=0)
    views: bool = False
    scale: bool = False
    channels: bool = False
    weights: tuple[float, ...] = setting((), least=0)
    caution: float = setting(0.0, least=0)
    images: int = setting(4000, above=0)


class Finetune(Settings):
    """Supervised fine-tuning of the words and the projection."""

    section = "finetune"

    epochs: int = setting(0, least=0)
    patience: int = setting(2, above=0)
    learning_rate: float = setting(0.01, above=0)
    batch_size: int = setting(32, above=0)


class SvmSettings(Settings):
    """The classifier."""

    section = "classifier"

    loss: str = setting(HINGE, choices=(HINGE, "least_squares"))
    kernel: str = setting(LINEAR, choices=KERNELS)
    c: float = setting(10.0, above=0, traced=True)
    c_grid: tuple[float, ...] = setting((), above=0)
    calibrate: bool = False
    folds: int = setting(5, least=2)
    solver: str = setting("auto", choices=("auto", "dual", "primal"))
    tolerance: float = setting(1e-4, above=0, traced=True)
    max_iterations: int = setting(2000, above=0)
    class_weights: str = ""
    balance: bool = True
    recall: float = setting(0.0, least=0)
    precision: float = setting(0.0, least=0)
    false_alarms: float = setting(0.0, least=0)
    positive: str = ""
    negative: str = ""

    @property
    def hinge(self) -> bool:
        """Whether the loss is the squared hinge, and not least squares."""
        return self.loss == HINGE

    @property
    def goal(self) -> dict[str, float]:
        """The rate that a threshold is to be set for, if there is one."""
        names = "recall", "precision", "false_alarms"
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    @property
    def relies_on_folds(self) -> bool:
        """Whether held-out scores become a threshold or probabilities."""
        return bool(self.calibrate or self.goal)

    def check(self) -> None:
        single = len(self.goal) < 2
        require(
            single, "Set only one of classifier.recall, precision and false_alarms."
        )
        for name, rate in self.goal.items():
            require(rate < 1, f"classifier.{name} is a share below 1, such as 0.9.")
        both = self.positive and self.negative
        require(not both, "Set classifier.positive or classifier.negative, not both.")
        solvable = self.kernel == LINEAR or self.solver != "primal"
        require(solvable, "classifier.solver=primal needs classifier.kernel=linear.")


class Keep(Settings):
    """What a model keeps of its training images, besides their hashes."""

    section = "keep"

    novelty: bool = True
    signatures: bool = True


class Runtime(Settings):
    """How to use this machine. It is not saved."""

    section = "runtime"

    batch_size: int = setting(0, least=0)
    threads: int = setting(0, least=0)
    memory_gb: float = setting(2.0, above=0)
    max_megapixels: float = setting(250.0, above=0)


def known_fields() -> dict[str, dataclasses.Field[Any]]:
    """Returns the field of every config key.

    If stages share a key, the first one that was registered defines it.
    """
    groups = [
        Image,
        Transform,
        ChannelBlend,
        Choose,
        Finetune,
        SvmSettings,
        Keep,
        Runtime,
    ]
    groups += [stage for kind in KINDS for stage in kind.registry.values()]
    fields = {kind.selector: setting(name) for kind, name in KINDS.items()}
    for group in reversed(groups):
        fields |= fields_of(group)
    return fields


def defaults() -> dict[str, Any]:
    """The default of every key."""
    return {key: field.default for key, field in known_fields().items()}


def hyperparameter_keys() -> set[str]:
    """The real-valued settings that can be traced, and be leaves of a model."""
    return {
        key for key, value in known_fields().items() if value.metadata.get("traced")
    }


def hyperparameters_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the traceable real-valued settings among these values, of any channel."""
    keys = hyperparameter_keys()
    return {key: value for key, value in values.items() if main_key(key) in keys}
