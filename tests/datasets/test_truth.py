import numpy as np
import pytest
from PIL import Image

from bvwc_jax.datasets.ground_truth import masks_of, read_mask
from bvwc_jax.evaluation.pixel_metrics import pixel_scores
from tests import oracles

MASK = np.pad(np.ones((10, 14), bool), ((5, 25), (30, 6)))


@pytest.mark.parametrize(
    ("image", "mask", "other", "folder"),
    [
        (
            "test/cut/0.png",
            "ground_truth/cut/0_mask.png",
            "ground_truth/a/0_mask.png",
            None,
        ),
        ("cut/7.jpg", "cut/7.png", "cut/17.png", None),
        ("cut/7.png", "cut/7_GT.png", "dent/7_GT.png", None),
        ("images/cut/a.jpg", "masks/a.png", "masks/dent/a.png", None),
        ("cut/a.jpg", "drawn/cut/a.jpg.png", "drawn/a.png", "drawn"),
        ("cut/a.png", None, "masks/dent/a.png", None),
    ],
)
def test_a_mask_is_found_as_tools_name_it(image, mask, other, folder, tmp_path):
    photo = np.random.default_rng(0).integers(0, 255, MASK.shape, np.uint8)
    for name in filter(None, (image, mask, other)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo if name == image else MASK).save(tmp_path / name)
    found = masks_of([tmp_path / image, photo], folder and tmp_path / folder)
    assert found == [mask and tmp_path / mask, None]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("ones.png", MASK.astype(np.uint8)),
        ("deep.png", MASK * np.uint16(3)),
        ("red.png", np.uint8(MASK[..., None] * [128, 0, 0])),
        (
            "layer.png",
            np.uint8(np.where(MASK[..., None], [0, 0, 0, 255], [9, 9, 9, 0])),
        ),
        ("lossy.jpg", MASK * np.uint8(255)),
        ("fine.jpg", MASK * np.uint8(255)),
    ],
)
def test_a_mask_reads_the_same_however_it_is_saved(name, pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / name, quality=98 if "fine" in name else 75)
    np.testing.assert_array_equal(read_mask(tmp_path / name, MASK.shape), MASK)


def test_a_class_named_label_holds_no_masks(tmp_path):
    rng, files = (
        np.random.default_rng(0),
        [tmp_path / x / "0.png" for x in ("cut", "label")],
    )
    for file in files:
        file.parent.mkdir()
        Image.fromarray(rng.integers(0, 255, MASK.shape, np.uint8)).save(file)
    assert masks_of(files) == [None, None]


@pytest.mark.parametrize("seed", range(4))
def test_pixel_scores_are_the_oracles(seed):
    rng = np.random.default_rng(seed)
    masks = [
        np.kron(rng.random((6, 5 + x)) < 0.08 * x, np.ones((4, 3))) > 0
        for x in range(4)
    ]
    maps = [rng.normal(-1, 1, x.shape) + x * rng.uniform(0, 3) for x in masks]
    maps = [
        np.float32(x.round(1) + 0.01 if seed % 2 else x) for x in maps
    ]  # With ties.
    scores = pixel_scores(zip(maps, masks, strict=True))
    assert tuple(scores.values()) == pytest.approx(
        oracles.pixel_scores(maps, masks), abs=5e-4
    )
