import json

import jax
import pytest

from bvwc_jax.core import platforms
from bvwc_jax.evaluation import selftest, selftest_stages


@pytest.mark.parametrize("which", ["all", "some"])
def test_every_path_agrees(which, bvwc, tmp_path, monkeypatch):
    wanted = {"search", "VLAD", "posteriors", "projection", "predict"}
    if which == "some":
        every = selftest_stages.checks
        monkeypatch.setattr(
            selftest,
            "checks",
            lambda: {k: x for k, x in every().items() if k in wanted},
        )
    else:
        wanted |= {"training", "detector"}
    outcome = bvwc("selftest", f"--output={tmp_path}/checked.json")
    assert outcome.status == 0, outcome
    stages = json.loads((tmp_path / "checked.json").read_text())["stages"]
    others = [x for x in stages if "accelerators" in x["path"]]
    assert wanted <= {x["stage"] for x in others}
    assert all(x["milliseconds"] > 0 for x in stages)
    assert any(x["error"] for x in others), "The reference was compared with itself."


def test_a_planted_error_is_named(bvwc, monkeypatch):
    def rounded(pattern, *arrays):  # As a product in bfloat16 would be.
        arrays = (x.astype("bfloat16").astype("float32") for x in arrays)
        return jax.numpy.einsum(pattern, *arrays)

    def checks():  # In new shapes, so that no earlier trace is reused.
        codes, points, words = (every := selftest_stages.checks())["VLAD"].inputs
        inputs = codes, points[:, :99], words[:, :99]
        return {"VLAD": every["VLAD"]._replace(inputs=inputs), "LLC": every["LLC"]}

    monkeypatch.setattr(selftest, "checks", checks)
    monkeypatch.setattr(platforms, "einsum", rounded)
    outcome = bvwc("selftest")
    assert outcome.status == 1 and outcome.out.count("DISAGREES") == 1
    assert outcome.err.endswith("reference: VLAD on cpu:0, accelerators' forms.\n")
