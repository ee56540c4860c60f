"""The presets. Each lists only the settings in which it differs from the defaults."""

from typing import Any

_KMEANS = {"codebook.method": "kmeans"}
_RESIDUALS = {
    "transform.root": True,
    "transform.whiten_dim": 62,
    "transform.whiten_strength": 0.5,
    "transform.position": 1.0,
    "codebook.samples": 100_000,
    "codebook.samples_per_image": 128,
    "pooling.grids": (1,),
    "pooling.power": 0.5,
    "pooling.block_power": 0.5,
}
_LLC = {**_KMEANS, "coding.method": "llc"}
_VLAD = {**_KMEANS, "codebook.size": 512, "pooling.method": "vlad"}
_FISHER = {
    "codebook.method": "mixture",
    "codebook.size": 256,
    "coding.method": "posterior",
    "pooling.method": "fisher",
}
_FAST = {
    "image.min_side": 96,
    "image.shrink_to_fit": True,
    "descriptor.patch_sizes": (40,),
    "transform.whiten_dim": 46,
    "transform.whiten_strength": 0.4,
    "transform.position": 1.3,
}
_COLOR = {
    "descriptor.kind": "color",
    "descriptor.patch_sizes": (16, 32),
    "descriptor.stride": 8,
    "transform.root": False,
    "transform.whiten_dim": 46,
    "codebook.size": 256,
}
_CURVATURE = {"descriptor.kind": "curvature", "descriptor.stride": 8}
# Residuals do not say which words occur, so `palette` and `pyramid` count them.
_CHANNELS: dict[str, dict[str, Any]] = {
    "color": _COLOR,
    "palette": {**_COLOR, "pooling.method": "sum", "pooling.block_power": 1.0},
    "coarse": {"descriptor.patch_sizes": (80, 112)},
    "curvature": {
        **_CURVATURE,
        "descriptor.patch_sizes": (32, 48, 64),
        "codebook.size": 512,
        "pooling.power": 0.7,
        "pooling.block_power": 0.3,
    },
    "curvature_fisher": {
        **_FISHER,
        **_CURVATURE,
        "descriptor.patch_sizes": (16, 32, 64),
        "codebook.size": 128,
    },
    "fine": {"descriptor.patch_sizes": (8, 12), "codebook.size": 256},
    "fisher": _FISHER,
    "pyramid": {
        "descriptor.patch_sizes": (16, 24, 32),
        "descriptor.stride": 8,
        "transform.position": 0.0,
        "codebook.size": 1024,
        "pooling.grids": (1, 2, 4),
        "pooling.method": "max",
        "pooling.power": 1.0,
        "pooling.block_power": 1.0,
    },
}
_ACCURATE: dict[str, Any] = {
    "image.min_side": 160,
    "image.shrink_to_fit": True,
    "descriptor.patch_sizes": (16, 24, 32, 48, 64),
    "descriptor.stride": 6,
    "channels": {
        name: channel | {"pooling.weight": 0.5} for name, channel in _CHANNELS.items()
    },
    "choose.positions": (0.0, 0.5, 1.5),
    "choose.views": True,
    "choose.weights": (0.0, 0.25, 0.35, 0.5, 0.7, 1.0, 1.5),
    "classifier.loss": "least_squares",
    "classifier.c_grid": (1.0, 10.0, 100.0, 1000.0),
    "classifier.folds": 3,
    "runtime.memory_gb": 4.0,
}
# The other channels of `auto` state these settings, so that they do not inherit a flag
# that is meant for the main channel.
_BESIDE_BVWC = {
    **_RESIDUALS,
    **_VLAD,
    "codebook.samples": 24_576,
    "codebook.iterations": 6,
    "codebook.shortlist": 0,
    "codebook.optimize": False,
    "codebook.pca_dim": 0,
    "codebook.subspaces": 1,
    "coding.method": "soft",
    "coding.neighbors": 5,
    "coding.theta": 10.0,
    "coding.constraint": "shift_invariant",
    "pooling.normalization": "l2",
}
_HUES = {
    **_BESIDE_BVWC,
    "descriptor.kind": "color",
    "descriptor.patch_sizes": (24,),
    "descriptor.stride": 12,
    "transform.root": False,
    "transform.whiten_dim": 30,
    "transform.position": 0.0,
    "codebook.size": 128,
    "pooling.weight": 0.7,
}
_AUTO = {
    "image.shrink_to_fit": True,
    # With the other channels present, larger values gain no accuracy.
    "codebook.size": 1024,
    "codebook.words_per_class": 100,
    "codebook.samples_per_word": 10,
    "codebook.iterations": 6,
    "projection.steps": 200_000,
    "channels": {
        # It has the main channel's patches, and so costs no descriptors.
        "texture": {
            **_BESIDE_BVWC,
            **_FISHER,
            "transform.position": 0.7,
            "transform.whiten_dim": 46,
            "codebook.size": 96,
            "codebook.mixture_steps": 5,
        },
        "shape": {
            **_BESIDE_BVWC,
            **_CURVATURE,
            "descriptor.patch_sizes": (48,),
            "transform.whiten_dim": 46,
            "transform.position": 1.3,
        },
        "color": _HUES,
        "palette": {**_HUES, "pooling.method": "sum", "pooling.block_power": 1.0},
    },
    "choose.scale": True,
    "choose.channels": True,
    "choose.weights": (0.0, 0.25, 0.5, 1.0, 1.5, 2.5),
    "choose.caution": 1.0,
    "choose.images": 1000,
    "classifier.loss": "least_squares",
    "runtime.memory_gb": 4.0,
}
_TOKENS = {
    "descriptor.kind": "dinov2",
    "transform.root": False,
    "transform.whiten_dim": 0,
    "transform.position": 0.0,
    "codebook.method": "kmeans",
    "codebook.size": 32,
    "codebook.samples": 16_384,
    "codebook.samples_per_image": 64,
    "coding.method": "vq",
    "pooling.method": "vlad",
    "pooling.grids": (1,),
    "pooling.power": 1.0,
    "pooling.block_power": 0.5,
}
_CLASS_TOKEN = {
    **_TOKENS,
    "descriptor.class_token": True,
    "codebook.method": "origin",
    "codebook.size": 1,
}
_TOKEN_PYRAMID = {
    **_TOKENS,
    "codebook.size": 1024,
    "codebook.samples": 50_000,
    "coding.method": "llc",
    "pooling.method": "max",
    "pooling.grids": (1, 2, 4),
    "pooling.block_power": 1.0,
    "pooling.weight": 0.5,
}
_PRETRAINED = {
    **_TOKENS,
    "channels": {"class_token": _CLASS_TOKEN, "pyramid": _TOKEN_PYRAMID},
    "choose.weights": (0.0, 0.35, 0.6, 1.0, 1.7, 3.0),
    "classifier.c_grid": (1.0, 10.0, 100.0),
    "classifier.folds": 3,
}
_BOTH = {
    "channels": {
        **_ACCURATE["channels"],
        "tokens": {**_TOKENS, "pooling.weight": 2.0},
        "class_token": {**_CLASS_TOKEN, "pooling.weight": 2.0},
    },
    "choose.weights": (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0),
}
# Without position, since a scene can lie anywhere in a frame.
_INSTANCES = {
    **_RESIDUALS,
    **_VLAD,
    "transform.whiten_dim": 64,
    "transform.position": 0.0,
    "codebook.size": 256,
    "codebook.samples": 50_000,
}
_SEARCH = {
    **_INSTANCES,
    "image.min_side": 300,
    "descriptor.patch_sizes": (16, 24, 32),
    "channels": {"color": {**_COLOR, "transform.whiten_dim": 48}},
}
# The encoder that finds candidate copies. It is grey, coarse and invariant to turns.
COPIES = {
    **_INSTANCES,
    "image.min_side": 192,
    "image.max_side": 192,
    "descriptor.patch_sizes": (20, 28, 40),
    "descriptor.stride": 6,
    "descriptor.contrast_threshold": 0.3,
    "transform.whiten_strength": 1.0,
    "transform.whiten_dim": 32,
    "codebook.size": 1024,
    "coding.method": "vq",
    "pooling.power": 1.0,
    "pooling.block_power": 0.0,
    "pooling.views": "all",
}
# The encoder for the signatures of a model's training images. One view is enough, since
# queries are searched in every view.
NEAR_DUPLICATES = {
    **COPIES,
    "image.min_side": 160,
    "image.max_side": 160,
    "descriptor.patch_sizes": (30,),
    "descriptor.stride": 4,
    "transform.whiten_dim": 31,
    "codebook.size": 256,
    "pooling.views": "one",
}
DISTANCE_MAP = {
    "codebook.method": "spreads",
    "coding.method": "vq",
    "pooling.method": "map",
    "pooling.normalization": "none",
}
_NORMAL_WORDS = {
    **DISTANCE_MAP,
    "image.by_area": True,
    "image.min_side": 300,
    "codebook.size": 1024,
    "codebook.samples": 50_000,
    "codebook.iterations": 6,
}
# These keep the contrast that HOG normalises away, so they help on grey images too.
_SHADES = {
    "descriptor.kind": "color",
    "descriptor.stride": 8,
    "transform.whiten_dim": 48,
    "transform.whiten_strength": 0.5,
    "transform.normalize": False,
}
_NORMAL = {
    **_NORMAL_WORDS,
    "image.max_side": 320,
    "descriptor.patch_sizes": (24,),
    "descriptor.stride": 6,
    "descriptor.contrast_threshold": 0.1,
    "channels": {
        "shape": {**_CURVATURE, "descriptor.patch_sizes": (32,)},
        "spots": {**_SHADES, "descriptor.patch_sizes": (12,), "descriptor.stride": 6},
        "color": {**_SHADES, "descriptor.patch_sizes": (48,)},
    },
}
_NORMAL_TOKENS = {
    **_NORMAL_WORDS,
    "image.max_side": 448,
    "descriptor.kind": "dinov2",
    "descriptor.patches": 1024,
    "descriptor.depth": 0.85,  # The last layers see objects more than surfaces.
    "codebook.samples_per_image": 128,
    "pooling.blur": 2.0,
    "channels": {
        "spots": {**_SHADES, "descriptor.patch_sizes": (16,), "pooling.weight": 0.25}
    },
}
# The detector's preset for each descriptor. Others get the main channel of `normal`.
FOR_NORMAL_ONLY = {"hog": "normal", "dinov2": "normal_pretrained"}

DEFAULT = "auto"
PRESETS: dict[str, dict[str, Any]] = {
    "auto": _AUTO,
    "bvwc": {},
    "lsac": _KMEANS,
    "lsac_bilevel": {"codebook.method": "bilevel_kmeans"},
    "llc": _LLC,
    "llc2010": {
        **_LLC,
        "codebook.size": 1024,
        "descriptor.patch_sizes": (16,),
        "descriptor.stride": 6,
    },
    "vq": {**_KMEANS, "coding.method": "vq"},
    "scspm": {
        "codebook.method": "dictionary",
        "coding.method": "sparse",
        "coding.max_words": 24,
    },
    "spm_kernel": {
        **_KMEANS,
        "codebook.size": 400,
        "coding.method": "vq",
        "pooling.method": "sum",
        "pooling.normalization": "sum",
        "classifier.kernel": "intersection",
    },
    "vlad": {**_RESIDUALS, **_VLAD},
    "fisher": {**_RESIDUALS, **_FISHER},
    "fast": {**_RESIDUALS, **_VLAD, **_FAST},
    "accurate": {**_RESIDUALS, **_VLAD, **_ACCURATE},
    "search": _SEARCH,
    "pretrained": _PRETRAINED,
    "pretrained_accurate": {**_RESIDUALS, **_VLAD, **_ACCURATE, **_BOTH},
    "normal": _NORMAL,
    "normal_pretrained": _NORMAL_TOKENS,
}
