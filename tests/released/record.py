"""Records what a release offers and stores: python -m tests.released.record FOLDER.

Run it with that release installed. test_promises.py holds later code to the result.
"""

import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np

import bvwc_jax
import bvwc_jax.sklearn
from bvwc_jax.cli.main import COMMANDS
from bvwc_jax.configs.presets import PRESETS
from tests.helpers import SMALL, small_accurate, small_config, textures

MAINS = [f"bvwc_jax.cli.{name}" for name in COMMANDS]
MAINS += [f"experiments.{name}" for name in ("classify", "benchmark", "scale")]
VARIANTS = {
    "first_level": ("bvwc", {"projection": {"method": "first_level_search"}}),
    "pca": ("lsac", {"codebook": {"pca_dim": 16}}),
    "subspaces": ("llc", {"codebook": {"subspaces": 3}}),
    "optimized": ("llc", {"codebook": {"optimize": True}}),
    "llc_exact": ("bvwc", {"coding": {"method": "llc_exact"}}),
    "chi_square": ("spm_kernel", {"classifier": {"kernel": "chi_square"}}),
    "calibrated": ("bvwc", {"classifier": {"calibrate": True, "c_grid": (1, 100)}}),
    "finetuned": ("bvwc", {"finetune": {"epochs": 1}}),
}


def tinted_textures(per_class, seed):
    images, labels = textures(per_class, seed)
    tints = {"dots": (1, 0.5, 0.6), "rings": (0.4, 0.9, 0.5), "stripes": (0.8, 0.7, 1)}
    return [
        np.uint8(image[..., None] * tints[label])
        for image, label in zip(images, labels, strict=True)
    ], labels


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def interface():
    """Every public signature, member, flag and config key."""
    names = {name: getattr(bvwc_jax, name) for name in bvwc_jax.__all__}
    names |= {n: getattr(bvwc_jax.sklearn, n) for n in bvwc_jax.sklearn.__all__}
    for owner, value in list(names.items()):
        if inspect.isclass(value):
            own = [name for name in vars(value) if not name.startswith(("_", "set_"))]
            names |= {f"{owner}.{name}": getattr(value, name) for name in own}
    del names["InputError"]
    flags = {main: importlib.import_module(main).FLAGS for main in MAINS}
    return {
        "names": {n: parameters(x) if callable(x) else [] for n, x in names.items()},
        "flags": {
            main: {name: values[name].default for name in values}
            for main, values in flags.items()
        },
        "configs": {name: bvwc_jax.get_config(name).to_dict() for name in PRESETS},
    }


def main(folder):
    images, labels = tinted_textures(3, 0)
    new = tinted_textures(1, 1)[0]
    np.savez_compressed(folder / "images.npz", *new)
    configs = {name: small_config(name) for name in PRESETS if name != "accurate"}
    configs |= {name: small_config(p, **x) for name, (p, x) in VARIANTS.items()}
    configs["accurate"] = small_accurate()
    models = {n: bvwc_jax.fit(images, labels, config=x) for n, x in configs.items()}
    sets = [[1] if label == "dots" else [2, len(label)] for label in labels]
    models["multilabel"] = bvwc_jax.fit(images, sets, config=configs["calibrated"])
    answers = {}
    for name, model in models.items():
        model.save(folder / f"{name}.npz")
        answers[name] = {"scores": model.scores(new).tolist()}
        answers[name]["labels"] = model.predict(new)
        if model.classifier.calibration is not None:
            answers[name]["probabilities"] = model.predict_proba(new).tolist()

    estimators = bvwc_jax.sklearn
    classifier = estimators.VisualWordsClassifier(overrides=SMALL).fit(images, labels)
    transformer = estimators.VisualWordsTransformer("llc", overrides=SMALL).fit(images)
    neighbors = bvwc_jax.nearest_words(np.eye(2), np.eye(2), 1)
    pickled = {
        "classifier": classifier,
        "scores": classifier.decision_function(new),
        "transformer": transformer,
        "features": transformer.transform(new),
        "neighbors": neighbors._make(map(np.asarray, neighbors)),
    }
    (folder / "estimators.pickle").write_bytes(pickle.dumps(pickled))
    for name, value in {"answers": answers, "interface": interface()}.items():
        (folder / f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
