"""Colour, curvature, and the views of every kind."""

import numpy as np
import pytest
import scipy.ndimage

import bvwc_jax as bv
from bvwc_jax.descriptors import views

RGB = np.random.default_rng(0).random((32, 40, 3), np.float32)
GRID = {"patch_sizes": (16, 24), "stride": 8}
FUNCTIONS = {
    "hog": lambda image: bv.dense_hog(image[..., 0], **GRID),
    "curvature": lambda image: bv.dense_curvature(image[..., 0], **GRID),
    "color": lambda image: bv.dense_color(image, **GRID),
}


def cell_sums(maps, patches):
    """[patches, cell column, cell row, maps], with bilinear weights."""
    for position, side in zip(*map(np.asarray, patches[1:3]), strict=True):
        top, left = (position - side / 2 - 0.5).astype(int)
        centres = (np.arange(4)[:, None] + 0.5) * side / 4 - 0.5
        weights = np.maximum(1 - abs(np.arange(side) - centres) / (side / 4), 0)
        part = maps[top : top + side, left : left + side]
        yield np.einsum("iy,jx,yxo->jio", weights, weights, part)


def test_colour_is_each_cells_means_and_deviations():
    patches, grey = FUNCTIONS["color"](RGB), RGB @ [0.299, 0.587, 0.114]
    planes = np.dstack([grey - 0.5, 3 * (RGB[..., 0] - grey), 3 * (RGB[..., 2] - grey)])
    sums = np.array(
        list(cell_sums(np.dstack([planes, planes**2, 0 * grey + 1]), patches))
    )
    means, squares = np.split(sums[..., :6] / sums[..., 6:], 2, -1)
    wanted = np.concatenate([means, np.sqrt(squares - means**2)], -1)
    np.testing.assert_allclose(patches.descriptors, wanted.reshape(-1, 96), atol=1e-4)


def test_curvature_is_the_second_derivative_along_four_directions():
    patches = FUNCTIONS["curvature"](RGB)
    xx, xy, yy = (
        scipy.ndimage.gaussian_filter(RGB[..., 0] - 0.5, 1.2, order, mode="nearest")
        for order in ((0, 2), (1, 1), (2, 0))
    )
    along = np.dstack([xx, (xx + yy) / 2 + xy, yy, (xx + yy) / 2 - xy])
    maps = np.maximum(np.dstack([along, -along]), 0)
    wanted = np.array(list(cell_sums(maps, patches))).reshape(-1, 128)
    wanted = np.minimum(wanted / np.linalg.norm(wanted, axis=1, keepdims=True), 0.2)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    np.testing.assert_allclose(patches.descriptors, wanted, atol=2e-3)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_each_view_is_the_description_of_the_moved_image(kind):
    patches = FUNCTIONS[kind](RGB)
    assert len(set(views.VIEWS["all"])) == 8
    for moves in views.VIEWS["all"]:
        image = RGB.swapaxes(0, 1) if moves[0] else RGB
        image = np.flip(image, tuple(np.flatnonzero(moves[1:])))
        wanted, view = (
            FUNCTIONS[kind](image),
            views.make_view(bv.Descriptor.registry[kind](), moves),
        )
        positions, size = views.move(view, patches.positions, np.array(RGB.shape[:2]))
        assert tuple(size) == image.shape[:2]
        moved_rows = np.c_[
            patches.sizes, positions, patches.descriptors[:, view.elements]
        ]
        wanted = np.c_[wanted.sizes, wanted.positions, wanted.descriptors]
        moved_rows, wanted = (x[np.lexsort(x[:, :3].T)] for x in (moved_rows, wanted))
        np.testing.assert_allclose(moved_rows, wanted, atol=1e-4)


def test_turns_are_turns():
    corners = np.array([[1.0, 1], [1, 2], [2, 1], [2, 2]])
    orders = set()
    for moves in views.VIEWS["turns"]:
        view = views.make_view(bv.Descriptor.registry["hog"](), moves)
        moved, _ = views.move(view, corners, np.array([2, 2]))
        orders.add(tuple(np.lexsort(np.asarray(moved).T[::-1])))
    square = np.arange(4).reshape(2, 2)
    assert orders == {tuple(np.rot90(square, k).ravel()) for k in range(4)}
