"""The vision transformer of DINOv2 (Oquab et al., 2023), in pure JAX."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bvwc_jax.core.errors import require
from bvwc_jax.core.numerics import as_float, einsum, matmul
from bvwc_jax.core.types import ConfigValues, PyTree
from bvwc_jax.descriptors.resampling import cubic

PATCH = 14

_EPSILON = 1e-6
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_ARCHITECTURE = {
    "model_type": "dinov2",
    "patch_size": PATCH,
    "hidden_act": "gelu",
    "layer_norm_eps": _EPSILON,
}


def arrays_of(config: ConfigValues, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Converts Hugging Face's tensors to the arrays that `forward` takes."""
    for key, value in _ARCHITECTURE.items():
        require(
            config.get(key) == value,
            f"it is not a plain DINOv2: its {key} is {config.get(key)}, not {value}",
        )
    # A checkpoint with a classifier on top has this prefix.
    named = {
        key.removeprefix("dinov2."): np.asarray(tensor, "f4")
        for key, tensor in tensors.items()
    }
    heads, width = config["num_attention_heads"], config["hidden_size"]

    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        return named[f"{name}.weight"].T, named[f"{name}.bias"]

    def layer(prefix: str) -> dict[str, Any]:
        def scaled(name: str, number: int) -> tuple[np.ndarray, ...]:
            gains = named[f"{prefix}layer_scale{number}.lambda1"]
            return tuple(x * gains for x in pair(prefix + name))

        parts = [
            pair(f"{prefix}attention.attention.{name}")
            for name in ("query", "key", "value")
        ]
        matrices, biases = zip(*parts, strict=True)
        gated = config.get("use_swiglu_ffn")
        return {
            "first_norm": pair(f"{prefix}norm1"),
            "attend": (np.hstack(matrices), np.reshape(biases, (3, heads, -1))),
            "merge": scaled("attention.output.dense", 1),
            "second_norm": pair(f"{prefix}norm2"),
            "widen": pair(prefix + ("mlp.weights_in" if gated else "mlp.fc1")),
            "narrow": scaled("mlp.weights_out" if gated else "mlp.fc2", 2),
        }

    places = named["embeddings.position_embeddings"][0]
    side = round((len(places) - 1) ** 0.5)
    embed = "embeddings.patch_embeddings.projection"
    filters = named[f"{embed}.weight"].transpose(2, 3, 1, 0).reshape(-1, width)
    return {
        "embed": (filters, named[f"{embed}.bias"]),
        "class_token": named["embeddings.cls_token"][0, 0] + places[0],
        "places": places[1:].reshape(side, side, width),
        "layers": [
            layer(f"encoder.layer.{i}.") for i in range(config["num_hidden_layers"])
        ],
        "last_norm": pair("layernorm"),
    }


def cut(image: Array) -> Array:
    """Cuts RGB in [0, 1] into [rows, columns, 588] standardised patches.

    A leftover border is dropped.
    """
    rows, columns = (side // PATCH for side in image.shape[:2])
    whole = (image[: rows * PATCH, : columns * PATCH] - _MEAN) / _DEVIATION
    patches = whole.reshape(rows, PATCH, columns, -1).swapaxes(1, 2)
    return patches.reshape(rows, columns, -1)


def places(table: Array, grid: Any, shape: tuple[int, int]) -> Array:
    """The position embeddings of a grid, which may be traced, within a static shape.

    This is PyTorch's bicubic: a sharper kernel than Pillow's, without antialiasing.
    """

    def weights(count: Any, length: int) -> Array:
        centres = (jnp.arange(length) + 0.5) * (len(table) / as_float(count)) - 0.5
        taps = jnp.floor(centres)[:, None] + np.arange(-1, 3)
        sources = taps.clip(0, len(table) - 1)[..., None] == np.arange(len(table))
        return as_float(
            (cubic(taps - centres[:, None], -0.75)[..., None] * sources).sum(1)
        )

    down = einsum("yh,hwd->ywd", weights(grid[0], shape[0]), table)
    return einsum("xw,ywd->yxd", weights(grid[1], shape[1]), down)


def _norm(tokens: Array, arrays: tuple[Array, Array]) -> Array:
    centred = tokens - tokens.mean(1, keepdims=True)
    spread = jnp.mean(centred * centred, 1, keepdims=True)
    return centred * lax.rsqrt(spread + _EPSILON) * arrays[0] + arrays[1]


def _linear(tokens: Array, arrays: tuple[Array, Array]) -> Array:
    return matmul(tokens, arrays[0]) + arrays[1].ravel()


@jax.jit
def _head(queries: Array, keys: Array, values: Array, mask: Array) -> Array:
    scores = matmul(queries * queries.shape[1] ** -0.5, keys.T)
    scores += jnp.where(mask, np.float32(0), np.float32(-1e30))
    shares = jnp.exp(scores - lax.stop_gradient(scores.max(1, keepdims=True)))
    # Dividing after the product, not before, is a quarter of the work.
    return matmul(shares, values) / shares.sum(1, keepdims=True)


def _attention(tokens: Array, mask: Array, arrays: tuple[Array, Array]) -> Array:
    """Multi-head attention, one head at a time so that its scores fit the cache."""
    heads = arrays[1].shape[1]
    parts = jnp.hsplit(_linear(tokens, arrays), 3 * heads)
    return jnp.hstack([_head(*parts[head::heads], mask) for head in range(heads)])


@jax.jit
def _layer(tokens: Array, mask: Array, arrays: dict[str, Any]) -> Array:
    attended = _attention(_norm(tokens, arrays["first_norm"]), mask, arrays["attend"])
    tokens += _linear(attended, arrays["merge"])
    hidden = _linear(_norm(tokens, arrays["second_norm"]), arrays["widen"])
    if hidden.shape[1] == len(arrays["narrow"][0]):
        hidden *= 0.5 + 0.5 * lax.erf(hidden * 0.5**0.5)  # jax.nn.gelu's erfc is slow.
    else:
        gates, hidden = jnp.hsplit(hidden, 2)
        hidden *= jax.nn.silu(gates)
    return tokens + _linear(hidden, arrays["narrow"])


def forward(patches: Array, embeddings: Array, mask: Array, arrays: PyTree) -> Array:
    """[1 + n, width] tokens, the class token first. Masked patches change no other."""
    tokens = _linear(patches, arrays["embed"]) + embeddings
    tokens, mask = jnp.vstack([arrays["class_token"], tokens]), jnp.append(True, mask)
    for layer in arrays["layers"]:
        tokens = _layer(tokens, mask, layer)
    return _norm(tokens, arrays["last_norm"])
