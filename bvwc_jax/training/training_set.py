"""Reads and checks the training images, and holds them with what configs can share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.copies.relatives import Finder, Relatives
from bvwc_jax.copies.twins import copies_only
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.encoder.framing import Framing
from bvwc_jax.method.sampling import Sample
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import Cache, fingerprint
from bvwc_jax.runtime.scan import Inspection, Scan
from bvwc_jax.storage.record import Record
from bvwc_jax.training import inputs
from bvwc_jax.training.folds import held_out_sample
from bvwc_jax.training.suiting import suited_framing


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """Readable images and a seed, with the samples and results that configs share.

    Attributes:
      near: Finds near-duplicates among them, if they are looked for.
      signatures: Gives what a model keeps, to do so later.
      aligned: Whether they may all look alike, as good parts before one camera do.
      samples: Descriptors that have been drawn, by what was asked for.
      summaries: What novelty reads of some images, by the encoder and the row.
    """

    dataset: Dataset
    scan: Scan
    framing: Framing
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
    def relatives(self) -> Relatives:
        """Which of its images belong together."""
        scan = self.scan
        proof = copies_only(scan, self.framing, self.runtime) if self.aligned else None
        return Relatives(
            self.dataset, scan.identities, scan.thumbnails, self.near, proof
        )

    @property
    def key(self) -> Array:
        """The seed's random key."""
        return jax.random.PRNGKey(self.seed)

    @functools.cached_property
    def sampled(self) -> np.ndarray:
        """[n] a few hundred images, which stand for all when they are held out."""
        return held_out_sample(self.dataset, self.relatives, self.seed)

    def share_of(self, rows: Iterable[int]) -> list[Any]:
        """Returns the images among these rows that this host is to read."""
        share = parallel.host_share(len(self.dataset))
        return [self.dataset.images[row] for row in map(int, rows) if row in share]

    def select(self, rows: np.ndarray) -> "TrainingSet":
        """The images at these indices. Their results and signatures are not kept."""
        dataset, scan = self.dataset.select(rows), self.scan.select(rows)
        near = functools.partial(self.relatives.among, rows) if self.near else None
        same = self.framing, self.seed, Cache(), self.runtime
        return TrainingSet(dataset, scan, *same, near, aligned=self.aligned)

    def record(
        self, asked: Any, settled: Any, noted: Any, provenance: Any = ()
    ) -> Record:
        """Returns the `Record` of something that was trained on these images."""
        noted = noted | {"seed": int(self.seed), "images": len(self.dataset)}
        noted["skipped"], hashes = self.scan.skipped, frozenset(self.scan.hashes)
        seen = {"training_hashes": hashes, "provenance": dict(provenance)}
        return Record.of(asked, settled, diagnostics=noted, **seen).as_kept()


def prepare(
    listed: Dataset,
    recipe: Recipe,
    seed: int,
    cache: Cache,
    skip_unreadable: bool = False,
    framing: Framing | None = None,
) -> TrainingSet:
    """Reads and checks the images. `framing` is that of an encoder that is ready."""
    ready, runtime = framing is not None, recipe.runtime
    framing = framing or recipe.framing._replace(colorful=False)
    # What the features leave of the budget saves decoding each image twice more.
    budget = 1e9 * runtime.memory_gb
    spare = min(budget - 4 * len(listed) * recipe.width, budget / 2)
    inspection = Inspection(listed.images, framing, runtime, hashed=True)
    scan = inspection.survey(skip_unreadable, across_hosts=True, spare_bytes=spare)
    if not ready and framing != (suited := suited_framing(recipe, scan.statistics)):
        if suited.value_range == framing.value_range:
            inspection = inspection.resizing(suited, scan)
        else:
            inspection = Inspection(listed.images, suited, runtime, hashed=True)
        del scan  # It holds decoded images.
        scan = inspection.survey(skip_unreadable, across_hosts=True, spare_bytes=spare)
        framing = suited
    inspection.report()
    readable = listed.select(scan.rows)
    inputs.warn_of_lone_groups(readable)
    inputs.warn_of_conflicts(readable, scan.hashes)
    dataset = dataclasses.replace(readable, images=scan.images)
    return TrainingSet(dataset, scan, framing, seed, cache, runtime)
