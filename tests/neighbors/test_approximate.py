import jax
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import native
from tests.helpers import small_config, textures, unit_rows


def test_longer_shortlists_find_more_on_both_paths():
    training, points, words = (unit_rows(n, n, 8) for n in (4000, 500, 400))
    exact = np.asarray(bv.nearest_words(points, words, 5).indices)
    lists = bv.fit_shortlists(jax.random.key(0), training, words, 400)

    def search(size):
        short = lists._replace(members=lists.members[:, :size])
        return np.asarray(bv.nearest_words_approximate(points, words, short, 5).indices)

    few, more, every = (
        np.mean(search(n)[:, None] == exact[..., None]) * 5 for n in (10, 50, 400)
    )
    assert 0.3 < few < 0.9 < more < every == 1
    wanted = search(50)
    with native.using(native.JAX):
        np.testing.assert_array_equal(search(50), wanted)


def test_one_setting_makes_a_model_approximate(tmp_path):
    images, labels = textures(6, 0)
    config = small_config("lsac", codebook={"shortlist": 12})
    bv.fit(images, labels, config=config).save(tmp_path / "model.npz")
    model = bv.load(tmp_path / "model.npz")
    assert model.vocabulary.shortlists.shape == (12, 12)
    assert model.predict(images) == labels
    exact = model.encoder.replace(centers=None, shortlists=None)
    cosines = np.sum(model.encode(images) * exact.encode(images), 1)
    assert 0.9 < cosines.min() < 0.9999


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("llc", {"codebook.shortlist": 3}, "at least 5"),
        ("fisher", {}, "looks at every word"),
        ("llc", {"codebook.subspaces": 2}, "not both"),
    ],
)
def test_a_shortlist_that_cannot_work_is_refused(preset, changes, message):
    with pytest.raises(bv.InputError, match=message):
        bv.get_config(preset, {"codebook.shortlist": 64, **changes})
