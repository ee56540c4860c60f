"""Stages from outside. docs/guide/extend.md has a coder and a descriptor."""

import dataclasses
import functools
import json
import runpy

import jax.numpy as jnp
import numpy as np
import pytest

import bvwc_jax as bv
from bvwc_jax import InputError
from bvwc_jax.cli import common
from experiments import classify
from tests.helpers import SMALL, SMALL_FLAGS, small_config, textures

IMAGES, LABELS = textures(6, 0)
OWN = """
import jax, jax.numpy as jnp, numpy as np
import bvwc_jax as bv

@bv.register("drawn")
class Drawn(bv.Codebook):
    gives = ("gains",)
    def learn(self, training):
        def compute():
            return {"words": training.points()[FIRST:][: self.size], "spread": 0.5}
        drawn = training.remember("drawn", self.size, compute)
        return drawn | {"gains": np.ones(self.size)}

@bv.register("log")
class LogCounts(bv.Pooling):
    needs = ("gains",)
    offset: float = bv.setting(2.0, above=1)
    def pool_cell(self, codes, points, inside, vocabulary):
        counts = codes.dense(len(vocabulary.words)).sum(0)
        return vocabulary.extras["gains"] * jnp.log(self.offset + counts)

FIRST = 0
SETTINGS = {"codebook.method": "drawn", "pooling.method": "log"}
"""


def forget():
    del bv.Codebook.registry["drawn"], bv.Pooling.registry["log"]


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN + "get_config = lambda: SETTINGS")
    return tmp_path / "own.py"


def test_a_codebook_and_a_pooling_work_in_fit_explain_and_files(own, tmp_path):
    model = bv.fit(IMAGES, LABELS, config=bv.get_config(own, SMALL))
    assert model.diagnostics["spread"] == 0.5
    counted = {"pooling.method": "sum", "pooling.normalization": "none"}
    config = bv.get_config(model.config, counted)
    wanted = np.log(2 + dataclasses.replace(model, config=config).encode(IMAGES[0]))
    np.testing.assert_allclose(
        model.encode(IMAGES[0]), wanted / np.linalg.norm(wanted), atol=1e-5
    )
    why = bv.explain(model, IMAGES[0])  # The logarithm is not homogeneous.
    assert why.contributions.sum() + why.bias == pytest.approx(why.score, abs=1e-4)

    model.save(tmp_path / "model.npz")
    bv.fit(IMAGES, LABELS, config=small_config()).save(tmp_path / "plain.npz")
    forget()
    bv.get_config(bv.load(tmp_path / "plain.npz").config)  # It does not need them.
    with pytest.raises(InputError, match="pooling.method log.*--config=FILE.py"):
        bv.load(tmp_path / "model.npz")
    runpy.run_path(str(own))
    np.testing.assert_array_equal(
        bv.load(tmp_path / "model.npz").scores(IMAGES), model.scores(IMAGES)
    )


def test_commands_and_experiments_take_them_from_a_file(own, bvwc, data, tmp_path):
    model, config = f"--model={tmp_path / 'model.npz'}", f"--config={own}"
    assert bvwc("train", f"--data={data}", model, config, *SMALL_FLAGS).status == 0
    forget()
    assert "must be registered" in bvwc("predict", model, data / "test").err
    assert bvwc("predict", model, config, data / "test").out.count(",dots,") >= 3
    forget()
    again = f"--model={tmp_path / 'again.npz'}", f"--encoder={tmp_path / 'model.npz'}"
    own.write_text(OWN + "get_config = lambda: bv.get_config('llc', SETTINGS)")
    assert bvwc("train", f"--data={data}", *again, config).status == 0
    forget()
    own.write_text(
        OWN + "from experiments.settings import Method, experiment\n"
        "def get_config(size):\n"
        "    methods = [Method('Mine', 'lsac', SETTINGS, splits=1)]\n"
        "    return experiment('own', methods, train_sizes=(int(size),))"
    )
    main = functools.partial(common.run, classify.main, classify.FLAGS, "")
    bvwc(
        f"{config}:8",
        f"--data={data}",
        f"--workdir={tmp_path}",
        *SMALL_FLAGS,
        main=main,
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["methods"]["Mine"]["splits"]["0"]["scores"]["8"] > 50


def test_an_edited_stage_does_not_reuse_cached_results(own, tmp_path, caplog):
    def words():
        config = bv.get_config(own, SMALL)
        return bv.fit_encoder(IMAGES, config=config, workdir=tmp_path).vocabulary.words

    first = words()
    np.testing.assert_array_equal(words(), first)
    assert "Reusing the finished stage drawn" in caplog.text
    own.write_text(own.read_text().replace("FIRST = 0", "FIRST = 1"))
    np.testing.assert_array_equal(words()[:-1], first[1:])


def test_settings_have_the_stages_own_defaults_types_and_limits(own):
    @bv.register("wide")
    class Wide(bv.LocalCoder):
        neighbors: int = 9
        theta: int = bv.setting(2, most=3)

    for start in ("llc", bv.get_config("llc")):
        coding = bv.get_config(start, {"coding.method": "wide"}).coding
        assert (coding.neighbors, coding.theta, type(coding.theta)) == (9, 2, int)
    config = bv.get_config(
        "llc", {"channels.b.coding.method": "wide", "coding.neighbors": 4}
    )
    assert config.channels.b.coding.to_dict() == {"method": "wide", "theta": 2}
    assert bv.get_config("llc").coding.neighbors == 5
    for start, changes, message in [
        ("llc", {"coding.method": "wide", "coding.theta": 4}, "at most 3"),
        (own, {"pooling.offset": 1}, "above 1"),
        (own, {"codebook.method": "kmeans"}, "needs codebook.method=drawn"),
    ]:
        with pytest.raises(InputError, match=message):
            bv.get_config(start, changes)


def test_mistakes_in_registering_are_named():
    class Llc(bv.Coder):
        pass

    class Listed(bv.Coder):
        sizes: list = None

    for name, stage, message in [
        ("llc", Llc, "taken"),
        ("a", Listed, "needs a default"),
        ("a", dict, "subclass"),
        (Llc, Llc, "needs a name"),
    ]:
        with pytest.raises(InputError, match=message):
            bv.register(name)(stage)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"descriptor.width": 2}, "has the width 2"),
        ({"descriptor.centred": True}, "changes when its image is padded"),
        ({"pooling.views": "mirror"}, "no symmetry"),
    ],
)
def test_a_descriptor_that_breaks_its_contract_is_refused(changes, message):
    @bv.register("grey")
    class Grey(bv.Descriptor):
        width: int = 1
        centred: bool = False

        def __call__(self, image, arrays):
            values = image.grey - self.centred * jnp.mean(image.grey)
            return bv.Patches.on_grid(values[..., None], image.size, side=1, stride=1)

    with pytest.raises(InputError, match=message):
        bv.fit_encoder(
            IMAGES, config=bv.get_config("llc", {"descriptor.kind": "grey", **changes})
        )


@pytest.mark.parametrize(
    ("give", "message"),
    [
        (lambda indices: indices, "coder faulty must return Codes"),
        (lambda indices: (indices, indices * jnp.nan), "A feature has NaN"),
    ],
)
def test_a_coder_that_breaks_its_contract_is_refused(give, message):
    @bv.register("faulty")
    class Faulty(bv.LocalCoder):
        def __call__(self, points, vocabulary, indices):
            return give(indices)

    with pytest.raises(InputError, match=message):
        bv.fit(IMAGES, LABELS, config=small_config("llc", coding={"method": "faulty"}))


def test_an_encoder_and_a_model_are_told_apart(model):
    for use in (bv.evaluate, bv.explain):
        with pytest.raises(InputError, match="needs a Model, not Encoder"):
            use(model.encoder, IMAGES[0])
    for encoders in ([model], model.encoder, []):
        with pytest.raises(InputError, match="list of one or more encoders"):
            bv.stream_features(IMAGES, encoders)
