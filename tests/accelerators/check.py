"""What `.ci/accelerators` runs.

The accepted figures are in figures.json. A program that has none need only compile.
"""

import argparse
import json
import logging
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies

import bvwc_jax
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.datasets import synthetic
from tests.accelerators.hlo import cost_of

FIGURES = Path(__file__).with_name("figures.json")
ALLOWED_RISE = 1.25
IMAGES, IMAGE_SHAPE = 16, (240, 300, 3)
TRAINING_SHAPE, CLASSES = (1500, 224, 224), 15
# From NVIDIA's specification of the H100 SXM.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
# Turns of the loops in `train` that depend on the data, by the end of their names. On
# 15-Scenes 2.0% of a block's 1,024 triplets are active, and the SVM takes 40 steps.
TRAINING_LOOPS = {
    "branch_0_fun/while": 0.02 * 1024,
    "jit(kmeans)/while": 12,
    "jit(fit_kernel_svm)/while": 1,
    "jit(fit_kernel_svm)/while/body/while": 4,
}


def h100():
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: 9 }} }} "
        'platform_name: "CUDA" device_description_str: "NVIDIA H100" '
        "runtime_version { major: 12 minor: 8 } dnn_version_info { major: 9 minor: 7 }"
    )
    topology = topologies.get_topology_desc(
        "h100", "cuda", topology="1x1x1", target_config=target
    )
    mesh = jax.sharding.Mesh(np.array(topology.devices[:1]), ("device",))
    return jax.NamedSharding(mesh, jax.P())


def model_of(preset):
    """Of the preset's real size, with all its channels, and learned in haste."""
    rng, kinds = np.random.default_rng(0), ["checks", "rings"] * 6
    planes = [[synthetic.draw(x, rng, IMAGE_SHAPE[:2]) for _ in "rgb"] for x in kinds]
    images = list(np.moveaxis(np.array(planes), 1, -1))
    hasty = {"codebook.iterations": 1, "keep.signatures": False}
    if preset.startswith("normal"):
        return bvwc_jax.fit(images, config=preset, normal_only=True, overrides=hasty)
    hasty |= {"projection.steps": 8192, "codebook.dictionary_steps": 1}
    hasty |= {"choose.weights": (), "choose.positions": (), "choose.views": False}
    hasty |= {"choose.channels": False, "choose.scale": False, "keep.novelty": False}
    return bvwc_jax.fit(images, kinds, config=preset, overrides=hasty)


def training(key, images, labels):
    key = jax.random.wrap_key_data(key)
    return bvwc_jax.train(key, images, labels, num_classes=CLASSES, config="bvwc")


def turns_in_training(loop):
    name = re.search(r'op_name="(.*?)"', loop)[1]
    for part, turns in TRAINING_LOOPS.items():
        if name.endswith(part):
            return turns
    raise LookupError(f"The length of the loop {name} has not been measured.")


def measure(name, device):
    def placed(shape, dtype):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=device)

    if name == "train":
        function, count, length_of = training, TRAINING_SHAPE[0], turns_in_training
        arguments = [((2,), "uint32"), (TRAINING_SHAPE, "uint8"), ((count,), "int32")]
        arguments = [placed(*each) for each in arguments]
    else:
        function, count, length_of = lambda m, x: jax.vmap(m)(x), IMAGES, lambda _: 1
        model = jax.eval_shape(lambda x: x, model_of(name))
        model = jax.tree.map(lambda x: placed(x.shape, x.dtype), model)
        arguments = [model, placed((IMAGES, *IMAGE_SHAPE), "float32")]
    compiled = jax.jit(function).lower(*arguments).compile()
    cost = cost_of(compiled.as_text(), length_of)
    return {
        "launches": round(cost.launches),
        "mb_moved_per_image": round(cost.bytes / count / 1e6),
        "mb_of_memory": round(compiled.memory_analysis().temp_size_in_bytes / 1e6),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["train", *PRESETS])
    parser.add_argument("--record", action="store_true")
    options, device = parser.parse_args(), h100()
    logging.getLogger("bvwc_jax").setLevel(logging.ERROR)
    accepted, risen = json.loads(FIGURES.read_text()), []
    for name in options.names:
        print(name, figures := measure(name, device), flush=True)
        if options.record:
            accepted[name] = figures
            FIGURES.write_text(json.dumps(accepted, indent=1, sort_keys=True) + "\n")
        risen += [
            f"{name}: {figure} rose from {before} to {figures[figure]}"
            for figure, before in accepted.get(name, {}).items()
            if figures[figure] > ALLOWED_RISE * before
        ]
    sys.exit("\n".join(risen) or 0)


if __name__ == "__main__":
    main()
