"""No fold of any kind parts a group, identical images, or copies in any view."""

import io

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.copies.fixed_words import fixed_words
from bvwc_jax.datasets.synthetic import dead_leaves
from bvwc_jax.evaluation.crossval import cross_validate
from bvwc_jax.runtime.cache import Cache
from bvwc_jax.training import folds, image_signatures
from bvwc_jax.training.folds import Folds
from bvwc_jax.training.preparation import checked_set
from tests.helpers import run_python, small_config


def view(image, number):
    return np.ascontiguousarray(np.rot90(image.T if number > 3 else image, number))


def recompressed(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "jpeg", quality=80)
    return np.asarray(Image.open(buffer))


def drawn(seed, count=24, side=110, cropped=False):
    """Pictures, then copies of them in every view; and the pairs that are bound."""
    rng = np.random.default_rng(seed)
    pictures = [Image.fromarray(dead_leaves(rng)).convert("L") for _ in range(count)]
    images = [np.asarray(x.resize((side, side * 9 // 10))) for x in pictures]
    labels, groups = list(rng.permutation(count) % 2), list(range(count))
    bound = [(row, row + 1) for row in range(0, count // 4, 2)]
    for first, second in bound:
        groups[second] = first
    for number, row in enumerate(rng.choice(count, 16)):
        image = view(images[row][4:-3, 2:-5] if cropped else images[row], number % 8)
        bound.append((row, len(images)))
        images.append(recompressed(image) if number > 7 and side > 48 else image)
        labels, groups = [*labels, labels[row]], [*groups, len(images)]
    return bvwc_jax.Dataset.from_labels(images, labels, groups), np.array(bound)


def assert_whole(each, bound):
    assert each.held.any()
    first, second = each.assigned[bound].T
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("seed", "side", "signatures"),
    [(0, 28, True), (1, 110, False), (2, 500, False), (3, 110, True), (4, 110, True)],
)
def test_no_kind_of_fold_parts_them(seed, side, signatures, monkeypatch):
    dataset, bound = drawn(seed, side=side, cropped=seed == 4)
    recipe = Recipe.of(small_config(keep={"signatures": signatures}))
    training = checked_set(dataset, recipe, seed, Cache(), False)
    monkeypatch.setattr(folds, "SAMPLE", 4)  # So that only some images are looked up.
    monkeypatch.setattr(folds, "LEAST_SAMPLED", 4)
    rows = np.union1d(np.flatnonzero(training.sampled), [len(dataset) - 1])
    some = Folds.covering(dataset, training.image_groups, rows, seed)
    assert_whole(some, bound)
    assert some.held[-1] and not some.held.all()
    group_ids = training.image_groups.group_ids
    assert len(set(group_ids)) == 24 - 3  # Nothing else is joined.
    for count in (2, 3, 5, 30):
        plain = Folds.of(dataset, group_ids, count, seed)
        for each in (
            plain,
            plain.singly,
            Folds.validation(dataset, group_ids, count, seed),
        ):
            assert_whole(each, bound)
    rows = np.flatnonzero(group_ids % 3)
    np.testing.assert_array_equal(
        *(
            x[:, None] == x
            for x in (training.select(rows).image_groups.group_ids, group_ids[rows])
        )
    )


USES = {
    "C": {"classifier": {"c_grid": (1, 10)}},
    "C, one at a time": {"classifier": {"c_grid": (1, 10), "loss": "least_squares"}},
    "threshold": {"classifier": {"recall": 0.8, "negative": "0", "calibrate": True}},
    "weights": {"choose": {"weights": (1, 2)}, "channels": {"b": {"coding.theta": 1}}},
    "fine-tuning": {"finetune": {"epochs": 1}},
    "novelty": {"keep": {"novelty": True}},
    "detector": {"classifier": {"negative": "0,1"}, "image": {"min_side": 1}},
    "crossval": {"classifier": {"c_grid": (1, 10)}},
}


@pytest.mark.parametrize("use", USES)
def test_every_fold_that_training_makes_is_of_that_kind(use, monkeypatch):
    (dataset, bound), made, new = drawn(5), [], Folds.__new__
    places = {x.shape + (x.sum(), *x[0, :9]): n for n, x in enumerate(dataset.images)}
    monkeypatch.setattr(Folds, "__new__", lambda *x: made.append(new(*x)) or made[-1])
    config = small_config("lsac", **USES[use])
    if use == "crossval":
        cross_validate(dataset, configs={"": config}, folds=2, repeats=2, seed=0)
    else:
        bvwc_jax.fit(dataset, config=config, normal_only=use == "detector")
    # A detector's varied copies take their folds from the images that they are of.
    made = [x for x in made if all(getattr(y, "size", 1) for y in x.dataset.images)]
    assert made
    for each in made:
        assigned = np.full(len(dataset), np.nan)
        for image, fold in zip(each.dataset.images, each.assigned, strict=True):
            pixels = np.uint8(np.rint(255 * bvwc_jax.read_image(image, max_side=999)))
            assigned[places[pixels.shape + (pixels.sum(), *pixels[0, :9])]] = fold
        apart = np.ptp(assigned[bound], axis=1)
        assert np.nansum(apart) == 0 and np.isfinite(apart).sum() > 2


def test_turned_copies_do_not_flatter_a_threshold():
    def parts(seed, count):  # Nothing but the part itself gives its label away.
        rng = np.random.default_rng(seed)
        images = [dead_leaves(rng)[:100, :100, 0] for _ in range(count)]
        return images, ["good", "bad"] * (count // 2)

    images, labels = parts(0, 40)
    goal = {"recall": 0.9, "negative": "good"}
    config = small_config("vlad", classifier=goal, pooling={"views": "mirror"})
    model = bvwc_jax.fit(
        images + [view(x, 7) for x in images], labels * 2, config=config
    )
    (stated,) = model.diagnostics["operating_points"]
    (fresh,) = bvwc_jax.evaluate(model, *parts(1, 100)).metrics["operating_points"]
    assert stated["false_alarms"] > 0.5
    assert fresh["recall"] >= stated["recall_interval"][0] > 0.6


def test_a_fixed_cameras_shots_can_be_held_out_but_not_their_copies(caplog):
    rng = np.random.default_rng(0)
    scene = dead_leaves(rng)[:100, :100, 0]
    shots = [
        np.uint8((scene + rng.normal(0, 5, (100, 100))).clip(0, 255)) for _ in range(9)
    ]
    dataset = bvwc_jax.Dataset.from_labels([*shots, view(shots[0], 5)], ["good"] * 10)
    recipe = Recipe.of(small_config())
    group_ids = checked_set(dataset, recipe, 0, Cache(), False).image_groups.group_ids
    assert len(set(group_ids)) == 9 and group_ids[0] == group_ids[9]
    assert "Nearly all images of good are near-duplicates" in caplog.text


def test_no_signatures_are_taken_where_nothing_needs_them(monkeypatch):
    monkeypatch.delattr(image_signatures, "fixed_words")
    config = small_config("lsac", keep={"signatures": True})
    assert bvwc_jax.fit_encoder(drawn(0)[0], config=config).width == 21 * 48


WITHOUT_FAISS = """
import sys
sys.modules["faiss"] = sys.modules["cv2"] = None
import bvwc_jax
from bvwc_jax.cli import crossval, demo, explain, export
from tests.copies.test_image_groups import drawn, small_config
dataset, keep = drawn(0)[0], {"signatures": True, "novelty": True}
config = small_config("lsac", keep=keep, classifier={"recall": 0.5, "negative": "0"})
model = bvwc_jax.fit(dataset.select(range(24)), config=config)
copies = dataset.select(range(24, 40))
print(bvwc_jax.evaluate(model, copies).metrics["near_duplicates"])
"""


def test_training_and_the_leak_check_need_neither_faiss_nor_opencv():
    assert run_python("-c", WITHOUT_FAISS).strip() == "16"


def test_one_feature_of_the_fixed_words_gives_all_eight_views():
    fixed, picture = fixed_words(), dead_leaves(np.random.default_rng(0))[:158, :158]
    pixels = bvwc_jax.read_image(picture, max_side=160, min_side=160)
    views = fixed.eight_views(fixed.encoder.encode(pixels)[0])
    turned = [np.rot90(x, k) for x in (pixels, pixels.T) for k in range(4)]
    cosines = fixed.encoder.encode(turned) @ views.T
    assert sorted(cosines.argmax(1)) == list(range(8)) and cosines[0].argmax() == 0
    assert cosines.max(1).min() > 0.95


def test_a_test_image_that_was_turned_and_zoomed_is_a_leak():
    rng = np.random.default_rng(3)
    photos = [Image.fromarray(dead_leaves(rng)) for _ in range(16)]

    def augmented(photo, angle):
        turned = photo.rotate(angle, Image.Resampling.BILINEAR)
        return turned.crop((20, 15, 236, 177)).resize(photo.size)

    config = bvwc_jax.get_config(small_config("vq"), {"keep.signatures": True})
    model = bvwc_jax.fit(photos[:12], [0, 1] * 6, config=config)
    tested = [*map(augmented, photos, [-25, -18, -10, 8, 14, 21, 25, 0]), *photos[12:]]
    dataset = bvwc_jax.Dataset.from_labels(tested, [0, 1] * 6)
    pairs = bvwc_jax.evaluate(model, dataset).metrics["near_duplicate_pairs"]
    assert pairs == [[f"image {n}"] * 2 for n in range(8)]
