import json

import jax
import numpy as np

import bvwc_jax
from tests.helpers import released_images, run_python

# Refuses every installed package but jax, what that requires, and its file format.
WITH_ONLY_JAX = """
import json, sys
ALLOWED = {"jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy", "flatbuffers"}
import importlib.metadata
for name in {*importlib.metadata.packages_distributions(), "bvwc_jax"} - ALLOWED:
    sys.modules[name] = None
import jax, numpy as np
answers = []
for path in sys.argv[2:]:
    program = jax.export.deserialize(open(path, "rb").read())
    about = json.loads(program.fun_name)
    pixels = np.load(sys.argv[1])["rgb" if about["color"] else "grey"]
    answers.append([about["classes"], program.call(pixels).tolist()])
print(json.dumps(answers))
"""


def test_programs_give_the_same_scores_with_only_jax(bvwc, named, tmp_path):
    names, image = ["bvwc", "llc", "fisher", "two channels"], released_images()[1]
    for name in names:
        named(name).save(tmp_path / "model.npz")
        flags = [f"--model={tmp_path / 'model.npz'}", f"--output={tmp_path / name}"]
        assert bvwc("export", *flags).status == 0
    pixels = {
        "grey": bvwc_jax.read_image(image),
        "rgb": bvwc_jax.read_image(image, color=True),
    }
    np.savez(tmp_path / "pixels.npz", **pixels)
    output = run_python(
        "-I",
        "-c",
        WITH_ONLY_JAX,
        tmp_path / "pixels.npz",
        *(tmp_path / n for n in names),
    )
    for name, (classes, scores) in zip(names, json.loads(output), strict=True):
        assert tuple(classes) == named(name).classes
        np.testing.assert_allclose(scores, named(name).scores(image)[0], atol=1e-4)


def test_an_encoders_program_takes_any_size_and_replaces_only_a_program(
    bvwc, model, tmp_path
):
    model.encoder.save(tmp_path / "encoder.npz")
    for _ in range(2):
        flags = [f"--model={tmp_path / 'encoder.npz'}", f"--output={tmp_path / 'out'}"]
        assert bvwc("export", *flags).status == 0
    program = jax.export.deserialize(bytearray((tmp_path / "out").read_bytes()))
    assert json.loads(program.fun_name)["width"] == model.encoder.width
    thin = np.tile(bvwc_jax.read_image(released_images()[0])[:9], 6)
    np.testing.assert_allclose(program.call(thin), model.encode(thin)[0], atol=1e-4)
