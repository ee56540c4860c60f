import numpy as np
import pytest

from bvwc_jax import Codes, spatial_pyramid
from tests import oracles


@pytest.mark.parametrize("method", ["max", "sum"])
@pytest.mark.parametrize("normalization", ["l2", "sum", "none"])
def test_matches_oracle_with_signed_codes_empty_cells_and_padding(
    method, normalization
):
    rng = np.random.default_rng(0)
    indices = np.stack([rng.permutation(7)[:3] for _ in range(30)])
    codes = Codes(indices, rng.normal(0.2, 1, (30, 3)).astype(np.float32))
    positions = rng.integers(2, 120, (30, 2)) / 2
    positions[0] = (30, 45)  # On a border between cells.
    mask = np.arange(30) < 22
    grids = [(1, 1), (2, 2), (4, 4), (3, 1)]
    pooled = spatial_pyramid(
        codes,
        positions,
        (60, 90),
        7,
        grids=grids,
        method=method,
        normalization=normalization,
        mask=mask,
    )
    dense = np.asarray(codes.dense(7), float)[mask]
    wanted = oracles.pyramid(
        dense, positions[mask], (60, 90), grids, method, normalization
    )
    assert (wanted < 0).any()
    np.testing.assert_allclose(pooled, wanted, atol=1e-5)
