"""Draws a small synthetic image set, then trains, evaluates and predicts.

Usage: bvwc demo [--workdir=DIR]
"""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from absl import flags

from bvwc_jax.cli import common, evaluate, predict, train
from bvwc_jax.cli.outputs import as_csv
from bvwc_jax.configs.loading import get_config
from bvwc_jax.core.errors import InputError
from bvwc_jax.data import synthetic
from bvwc_jax.evaluation.evaluate import evaluate as evaluate_model
from bvwc_jax.host.files import as_path, check_writable, write_text
from bvwc_jax.storage.model import load
from bvwc_jax.training.fit import fit

FLAGS = flags.FlagValues()
_WORKDIR = flags.DEFINE_string(
    "workdir",
    None,
    "For the images, model and report. Without it, a temporary folder.",
    FLAGS,
)

_NOTE = "These images are synthetic: bvwc demo drew them.\n"


def main(_: common.Arguments) -> None:
    """Runs the demo."""
    folder = as_path(_WORKDIR.value or tempfile.mkdtemp(prefix="bvwc-demo-"))
    # Names of its own, so that running it again replaces nothing of the user's.
    images, results = folder / "demo_images", folder / "demo_results"
    path, note = folder / "demo_model.npz", images / ".synthetic"
    check_writable(note)
    if not note.exists() and (
        taken := [x for x in (images, results, path) if x.exists()]
    ):
        raise InputError(f"{taken[0]} exists. Give the demo another --workdir.")
    write_text(note, _NOTE)
    synthetic.write_images(images / "train", per_class=20, seed=0)
    synthetic.write_images(images / "test", per_class=10, seed=1)
    print(
        f"Drew synthetic textures in {images}. They say nothing of real accuracy.",
        flush=True,
    )

    # Two regular patterns at a like angle and spacing would be reported as a leak.
    fit(images, config=get_config("bvwc", {"keep.signatures": False})).save(path)
    model = load(path)
    print(train.summary(model, path), end="\n\n", flush=True)
    evaluation = evaluate_model(model, images)
    print(evaluate.summary(evaluation.metrics))
    evaluate.write_results(model, evaluation, results)
    samples = [images / "test" / name / "00.png" for name in synthetic.CLASSES]
    print("\n" + as_csv(predict.predictions(model, samples)))
    print("Now put your own images in one folder for each class, and run:")
    print(f"  {_program()} train --data=YOUR_FOLDER --model=model.npz")


def _program() -> str:
    """The command as the user can type it, in or out of a virtual environment."""
    if Path(sys.argv[0]).stem == "bvwc":
        on_path = shutil.which("bvwc")
        return (
            "bvwc"
            if on_path and Path(on_path) == Path(sys.argv[0])
            else shlex.quote(sys.argv[0])
        )
    return f"{shlex.quote(sys.executable)} -m bvwc_jax"
