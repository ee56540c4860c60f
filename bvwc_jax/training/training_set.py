"""Reads and checks the training images, and caches samples that configs can share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.image_groups import Finder, ImageGroups
from bvwc_jax.copies.near_duplicates import copies_only
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.method.sampling import Sample
from bvwc_jax.model.record import Record
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Cache, fingerprint
from bvwc_jax.runtime.image_validation import ImageValidator, Scan
from bvwc_jax.training import input_checks
from bvwc_jax.training.automatic_settings import automatic_preprocessing
from bvwc_jax.training.folds import held_out_sample


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """Readable images and a seed, with the samples and results that configs share.

    Attributes:
      near: Finds near-duplicates among them, if they are looked for.
      signatures: Returns the signatures that a model stores, to find near-duplicates
        of its training images later.
      aligned: Whether different images may look alike, as parts under one camera do.
        Then only proven copies are grouped.
      samples: Descriptors that have been drawn, by what was asked for.
      summaries: What novelty reads of some images, by the encoder and the row.
    """

    dataset: Dataset
    scan: Scan
    preprocessing: Preprocessing
    seed: int
    cache: Cache
    runtime: Runtime
    near: Finder | None = None
    signatures: Callable[[], bytes] | None = None
    aligned: bool = False
    samples: dict[str, Sample] = dataclasses.field(default_factory=dict)
    summaries: dict[str, dict[int, Any]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def content(self) -> str:
        """A hash of the images and the seed, for cache keys."""
        return fingerprint(self.scan.hashes, self.seed)

    @functools.cached_property
    def image_groups(self) -> ImageGroups:
        """Which of its images belong together."""
        scan = self.scan
        verify = (
            copies_only(scan, self.preprocessing, self.runtime)
            if self.aligned
            else None
        )
        return ImageGroups(
            self.dataset, scan.identities, scan.thumbnails, self.near, verify
        )

    @property
    def key(self) -> Array:
        """The seed's random key."""
        return jax.random.PRNGKey(self.seed)

    @functools.cached_property
    def sampled(self) -> np.ndarray:
        """A mask [n] of the few hundred images that are held out in place of all."""
        return held_out_sample(self.dataset, self.image_groups, self.seed)

    def share_of(self, rows: Iterable[int]) -> list[Any]:
        """Returns the images among these rows that this host is to read."""
        share = parallel.host_share(len(self.dataset))
        return [self.dataset.images[row] for row in map(int, rows) if row in share]

    def select(self, rows: np.ndarray) -> "TrainingSet":
        """The images at these indices. Their results and signatures are not kept."""
        dataset, scan = self.dataset.select(rows), self.scan.select(rows)
        near = functools.partial(self.image_groups.among, rows) if self.near else None
        same = self.preprocessing, self.seed, Cache(), self.runtime
        return TrainingSet(dataset, scan, *same, near, aligned=self.aligned)

    def record(
        self, asked: ConfigDict, resolved: Any, diagnostics: Any, provenance: Any = ()
    ) -> Record:
        """Returns the `Record` of something that was trained on these images."""
        diagnostics = diagnostics | {
            "seed": int(self.seed),
            "images": len(self.dataset),
        }
        diagnostics["skipped"], hashes = self.scan.skipped, frozenset(self.scan.hashes)
        seen = {"training_hashes": hashes, "provenance": dict(provenance)}
        return Record.of(asked, resolved, diagnostics=diagnostics, **seen).as_kept()


def prepare(
    listed: Dataset,
    recipe: Recipe,
    seed: int,
    cache: Cache,
    skip_unreadable: bool = False,
    preprocessing: Preprocessing | None = None,
) -> TrainingSet:
    """Reads and checks the images. `preprocessing` is that of a ready encoder."""
    ready, runtime = preprocessing is not None, recipe.runtime
    preprocessing = preprocessing or recipe.preprocessing._replace(colorful=False)
    # Decoded images are kept in the spare memory, to avoid two more decodes.
    budget = 1e9 * runtime.memory_gb
    spare = min(budget - 4 * len(listed) * recipe.width, budget / 2)
    validator = ImageValidator(listed.images, preprocessing, runtime, hashed=True)
    scan = validator.survey(skip_unreadable, across_hosts=True, spare_bytes=spare)
    if not ready and preprocessing != (
        automatic := automatic_preprocessing(recipe, scan.statistics)
    ):
        if automatic.value_range == preprocessing.value_range:
            validator = validator.resizing(automatic, scan)
        else:
            validator = ImageValidator(listed.images, automatic, runtime, hashed=True)
        del scan  # It holds decoded images.
        scan = validator.survey(skip_unreadable, across_hosts=True, spare_bytes=spare)
        preprocessing = automatic
    validator.report()
    readable = listed.select(scan.rows)
    input_checks.warn_of_lone_groups(readable)
    input_checks.warn_of_conflicts(readable, scan.hashes)
    dataset = dataclasses.replace(readable, images=scan.images)
    return TrainingSet(dataset, scan, preprocessing, seed, cache, runtime)
