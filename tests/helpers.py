"""Small inputs that many tests share."""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import bvwc_jax
from bvwc_jax import native
from bvwc_jax.datasets import synthetic

ROOT = Path(__file__).parent.parent
RELEASED = ROOT / "tests" / "released" / "v1"
SHARED = ROOT.parent / "shared"
PAGES = {"README.md": ROOT / "README.md"} | {
    f"{x.parent.name}/{x.name}": x for x in sorted(ROOT.glob("docs/*/*.md"))
}

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="The reference files are not beside the checkout."
)

# These came after format version 1, and have tests of their own.
LATER_PRESETS = (
    "auto",
    "pretrained",
    "pretrained_accurate",
    "search",
    "normal",
    "normal_pretrained",
)

SMALL = {
    "codebook.size": 48,
    "codebook.samples": 2000,
    "codebook.words_per_class": 40,
    "codebook.embedding_dim": 16,
    "codebook.optimize_steps": 200,
    "codebook.dictionary_steps": 3,
    "projection.steps": 2048,
    "keep.novelty": False,
    "keep.signatures": False,
}
SMALL_FLAGS = [f"--config.{key}={value}" for key, value in SMALL.items()]
BVWC_FLAGS = ["--config=bvwc", *SMALL_FLAGS]


def code_blocks(name):
    """The language and the code of each block of a page that is meant to be run."""
    text = PAGES[name].read_text("utf-8")
    return re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def instruction_sets():
    return native.available()[:-1]


def small_config(preset="bvwc", **sections):
    return bvwc_jax.get_config(bvwc_jax.get_config(preset, SMALL), sections)


def small_accurate():
    """Every part of the preset, with few words, and at the other tests' image size."""
    sizes = {
        f"channels.{name}.codebook.size": 48
        for name in bvwc_jax.get_config("accurate").channels
    }
    return bvwc_jax.get_config("accurate", {**SMALL, **sizes, "image.min_side": 0})


def reconfigured(model, changes):
    """The same arrays under other settings."""
    config = bvwc_jax.get_config(model.config, changes)
    return dataclasses.replace(model, config=config)


def released(name):
    """A small model that format version 1 stored: tests/released/record.py."""
    return bvwc_jax.load(RELEASED / f"{name}.npz")


def released_images():
    """One RGB image of each class that those models know."""
    with np.load(RELEASED / "images.npz") as stored:
        return list(stored.values())


def textures(per_class, seed, kinds=("dots", "rings", "stripes")):
    """uint8 images of mixed sizes that share one compiled shape, and their labels."""
    rng = np.random.default_rng(seed)
    labels = [kind for kind in kinds for _ in range(per_class)]
    return [
        synthetic.draw(k, rng, tuple(rng.integers(90, 121, 2))) for k in labels
    ], labels


def unit_rows(seed, count, width):
    """Non-negative rows of length 1, as HOG gives."""
    rows = np.random.default_rng(seed).gamma(0.6, size=(count, width))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(*arguments, **environment):
    with start_python(*arguments, **environment) as process:
        output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors
    return output


TINTS = {"red": (1, 0.4, 0.5), "green": (0.3, 0.8, 0.31)}  # Of the same grey.
COLOR = {"descriptor.kind": "color", "transform.whiten_dim": 8, "pooling.weight": 2}


def tinted(per_class, seed, strength=1, mottle=0):
    """One texture in two colours, and their labels. Both share the coloured mottle."""
    images = textures(2 * per_class, seed, ("dots",))[0]
    labels, rng = list(TINTS) * per_class, np.random.default_rng(seed)

    def paint(image, label):
        tint = strength * np.array(TINTS[label]) + (1 - strength) * 0.59
        waves = np.tensordot(
            np.indices(image.shape), rng.normal(0, 0.2, (2, 3)), (0, 0)
        )
        return np.uint8(image[..., None] * (tint + mottle * np.sin(waves)))

    return list(map(paint, images, labels)), labels


@contextlib.contextmanager
def compilations():
    """A list that gains an item for each program that any thread compiles."""
    events = []

    def listen(event, *_, **__):
        events.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def write_network(folder, seed=0, gated=False):
    """A checkpoint of DINOv2's layout: two layers of width 32, with random weights."""
    rng, tensors = np.random.default_rng(seed), {}

    def add(name, *shape, mean=0.0, spread=0.1):
        tensors[name] = rng.normal(mean, spread, shape).astype(np.float32)

    def pair(name, *shape):
        if shape[1:]:
            add(f"{name}.weight", *shape, spread=np.prod(shape[1:]) ** -0.5)
        else:
            add(f"{name}.weight", *shape, mean=1)
        add(f"{name}.bias", shape[0])

    add("embeddings.cls_token", 1, 1, 32)
    add("embeddings.mask_token", 1, 32)
    add("embeddings.position_embeddings", 1, 26, 32)
    pair("embeddings.patch_embeddings.projection", 32, 3, 14, 14)
    pair("layernorm", 32)
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for name in (
            "attention.query",
            "attention.key",
            "attention.value",
            "output.dense",
        ):
            pair(f"{layer}.attention.{name}", 32, 32)
        for number in (1, 2):
            pair(f"{layer}.norm{number}", 32)
            add(f"{layer}.layer_scale{number}.lambda1", 32, mean=1)
        pair(
            f"{layer}.mlp.{'weights_in' if gated else 'fc1'}", 176 if gated else 128, 32
        )
        pair(
            f"{layer}.mlp.{'weights_out' if gated else 'fc2'}", 32, 88 if gated else 128
        )
    config = {"model_type": "dinov2", "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    config |= {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config |= {"patch_size": 14, "image_size": 70, "use_swiglu_ffn": gated}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def blind_to_patches(detector):
    """Only the image as a whole can be anomalous for it."""
    head = dataclasses.replace(detector.head, bias=np.float32([-100, 0]))
    return dataclasses.replace(detector, head=head)


def leak_figures(metrics):
    """Less the provenance, and the one interval that is now computed in another way."""
    return {
        key: leak_figures(value) if isinstance(value, dict) else value
        for key, value in metrics.items()
        if key not in ("provenance", "mean_class_accuracy_interval")
    }
