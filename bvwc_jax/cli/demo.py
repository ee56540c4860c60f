"""Draws a small synthetic image set, then trains, evaluates and predicts.

Usage: bvwc demo [--workdir=DIR]
"""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from bvwc_jax.cli import evaluate, predict, train
from bvwc_jax.cli.common import Arguments
from bvwc_jax.cli.options import define
from bvwc_jax.cli.outputs import as_csv
from bvwc_jax.core.errors import require
from bvwc_jax.datasets import synthetic
from bvwc_jax.evaluation.evaluate import evaluate as evaluate_model
from bvwc_jax.fitting import fit
from bvwc_jax.host.files import as_path, check_writable, write_text
from bvwc_jax.model.model import load

FLAGS = define(
    "",
    workdir=(str, "For the images, model and report. By default, a temporary folder."),
)

_NOTE = "These images are synthetic: bvwc demo drew them.\n"


def main(_: Arguments) -> None:
    """Runs the demo."""
    folder = as_path(FLAGS.workdir or tempfile.mkdtemp(prefix="bvwc-demo-"))
    # Names of its own, so that running it again replaces nothing of the user's.
    images, results = folder / "demo_images", folder / "demo_results"
    path, note = folder / "demo_model.npz", images / ".synthetic"
    check_writable(note)
    for x in () if note.exists() else (images, results, path):
        require(not x.exists(), f"{x} exists. Give the demo another --workdir.")
    write_text(note, _NOTE)
    synthetic.write_images(images / "train", per_class=20, seed=0)
    synthetic.write_images(images / "test", per_class=10, seed=1)
    print(f"Drew synthetic textures in {images}. They say nothing of real accuracy.")

    fit(images).save(path)
    model = load(path)
    print(train.summary(model, path), end="\n\n")
    evaluation = evaluate_model(model, images)
    print(evaluate.summary(evaluation.metrics))
    evaluate.write_results(model, evaluation, results)
    samples = [images / "test" / name / "00.png" for name in synthetic.CLASSES]
    print("\n" + as_csv(predict.predictions(model, samples)))
    print("Now put your own images in one folder for each class, and run:")
    print(f"  {_program()} train --data=YOUR_FOLDER --model=model.npz")


def _program() -> str:
    """The command as the user can type it, in or out of a virtual environment."""
    if (program := Path(sys.argv[0])).stem == "bvwc":
        on_path = Path(shutil.which("bvwc") or "") == program
        return "bvwc" if on_path else shlex.quote(sys.argv[0])
    return f"{shlex.quote(sys.executable)} -m bvwc_jax"
