import numpy as np

import bvwc_jax
from bvwc_jax.datasets import synthetic
from tests.helpers import small_config, textures


def chosen(images, labels, /, **choose):
    config = small_config("vlad", choose=choose)
    model = bvwc_jax.fit(images, labels, config=config)
    choices = model.diagnostics.get("chosen", {})
    assert {key: model.config[key] for key in choices} == choices
    return choices


def test_where_left_and_right_matter_position_is_used_and_mirrors_are_not():
    rng = np.random.default_rng(0)
    kinds = [("dots", "stripes"), ("stripes", "dots")] * 24
    images = [np.hstack([synthetic.draw(k, rng, (100, 56)) for k in x]) for x in kinds]
    choices = chosen(images, [x[0] for x in kinds], positions=(0, 1.5), views=True)
    assert choices == {"transform.position": 1.5, "pooling.views": "one"}


def test_pictures_without_an_up_get_all_views_even_from_a_subset():
    choices = chosen(*textures(12, 0), views=True, images=24)
    assert choices == {"pooling.views": "all"}


def test_with_nothing_to_hold_out_the_config_stands(caplog):
    assert chosen(*textures(1, 0), positions=(0, 1.5), views=True) == {}
    assert "keeping the config's" in caplog.text


def test_a_class_of_one_image_does_not_stop_the_choice():
    images, labels = textures(4, 0)
    choices = chosen(images[3:], labels[3:], positions=(0.5,))
    assert choices == {"transform.position": 0.5}


def test_choosing_weights_keeps_the_main_channels():
    changes = {"pooling": {"weight": 3}, "channels": {"twin": {"coding.theta": 10}}}
    config = small_config("vlad", choose={"weights": (2,)}, **changes)
    resolved = bvwc_jax.fit(*textures(4, 0), config=config).config
    assert (resolved.pooling.weight, resolved.channels.twin.pooling.weight) == (3, 2)
    assert not bvwc_jax.get_config(config, {"pooling.weight": 3}).choose.weights
