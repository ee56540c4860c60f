"""Records what a release offers and stores: python -m tests.released.record FOLDER.

Run it with that release installed. The tests here hold later code to the result.
"""

import contextlib
import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import bvwc_jax
import bvwc_jax.sklearn
from bvwc_jax.cli.main import COMMANDS
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.datasets.synthetic import dead_leaves
from tests.helpers import PAGES, SMALL, code_blocks, small_config, textures, tinted

MAINS = [f"bvwc_jax.cli.{name}" for name in COMMANDS]
MAINS += [f"experiments.{name}" for name in ("classify", "benchmark", "scale")]
KEPT = {"keep": {"novelty": True, "signatures": True}}


def trial_images():
    """Three ordinary images, a blank one, noise, and one of another kind."""
    rng = np.random.default_rng(2)
    noise = rng.integers(0, 256, (100, 100), np.uint8)
    foreign = dead_leaves(rng)[:100, :110, 1]
    return [*textures(1, 1)[0], np.zeros((100, 100), np.uint8), noise, foreign]


def answers(model, images):
    """All that a model says of these images."""
    said = {"scores": model.scores(images).tolist(), "labels": model.predict(images)}
    if model.config.classifier.calibrate:
        said["probabilities"] = model.predict_proba(images).tolist()
    if model.config.keep.novelty:
        said["novelty"] = model.novelty(images).tolist()
        said["known"] = model.predict(images, unknown=0.2)
    if model.head.gives_maps:
        said["maps"] = [each[:90:9, :90:9].tolist() for each in model.maps(images)]
    return said


def leak_test(images):
    """A mirrored training image, and fresh ones of which one shares a group."""
    seen = images[0][:, ::-1]
    labels, groups = ["dots", "dots", "rings"], ["x", "part 1", "y"]
    return bvwc_jax.Dataset.from_labels([seen, *images[1:3]], labels, groups)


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


def small_auto(**sections):
    names = bvwc_jax.get_config("auto").channels
    sizes = {f"channels.{name}.codebook.size": 8 for name in names}
    return bvwc_jax.get_config(small_config("auto", **sections), sizes)


def trained_models(images, labels):
    groups = [f"part {row // 2}" for row in range(len(images))]
    config, good = small_config("vq", **KEPT), textures(12, 0, ("stripes",))[0]
    models = {
        "signed": bvwc_jax.fit(images, labels, groups=groups, config=config),
        "auto": bvwc_jax.fit(*tinted(6, 0), config=small_auto(keep={"novelty": True})),
    }
    for name, tiles in [("maps", False), ("tiles", True)]:
        image = {"min_side": 0, "max_side": 96, "tiles": tiles}
        config = small_config("normal", keep={"novelty": True}, image=image)
        models[name] = bvwc_jax.fit(good, config=config, normal_only=True)
    models["trained"] = bvwc_jax.train(
        jax.random.key(0),
        np.stack([image[:90, :90] for image in images]),
        np.unique_inverse(labels)[1],
        num_classes=3,
        config=small_config(),
        overrides={"coding.theta": 3.0, "classifier.c": 0.5},
    )
    return models


def record_index(new):
    Path("photos").mkdir()
    for row, image in enumerate(new):
        Image.fromarray(image).save(f"photos/{row}.png")
    config = small_config("vlad", codebook={"size": 8})
    index = bvwc_jax.build_index("photos", "index", config=config)
    Path("index/writer.lock").unlink(missing_ok=True)
    found = index.search([image[4:, 3:] for image in new[::5]], top=3)
    return [[[str(hit.image), hit.score] for hit in hits] for hits in found]


def main():
    (images, labels), new = textures(8, 0), trial_images()
    np.savez_compressed("images.npz", *new, seen=images[0])
    models, said = trained_models(images, labels), {}
    for name, model in models.items():
        model.save(f"{name}.npz")
        said[name] = answers(model, new)
    encoder = bvwc_jax.fit_encoder(images, config=small_config("llc"))
    encoder.save("encoder.npz")
    np.save("features.npy", encoder.encode(new))

    estimators, features = bvwc_jax.sklearn, encoder.encode(images)
    changes = SMALL | {"classifier.calibrate": True, "classifier.folds": 2}
    classifier = estimators.VisualWordsClassifier("bvwc", overrides=changes)
    classifier.fit(images, labels)
    transformer = estimators.VisualWordsTransformer("llc", overrides=SMALL).fit(images)
    fitted = bvwc_jax.fit_classifier(features, labels)
    neighbors = bvwc_jax.nearest_words(np.eye(2), np.eye(2), 1)
    svm = bvwc_jax.fit_svm_dual(np.eye(2), 2 * np.eye(2) - 1)
    pickled = {
        "classifier": classifier,
        "scores": classifier.decision_function(new),
        "probabilities": classifier.predict_proba(new),
        "transformer": transformer,
        "features": transformer.transform(new),
        "fitted": fitted,
        "fitted_scores": fitted.scores(encoder.encode(new)),
        "neighbors": neighbors._make(map(np.asarray, neighbors)),
        "model": models["trained"],
        "svm": svm._make(map(np.asarray, svm)),
    }
    Path("estimators.pickle").write_bytes(pickle.dumps(pickled))
    tested = leak_test([images[0], *new])
    for name, value in {
        "answers": said,
        "leaks": bvwc_jax.evaluate(models["signed"], tested).metrics,
        "hits": record_index(new),
        "interface": interface(),
        "docs": {name: code_blocks(name) for name in PAGES if code_blocks(name)},
    }.items():
        Path(f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        main()
