import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax import InputError
from bvwc_jax.descriptors.canvas import TO_PLANES, Canvas
from bvwc_jax.descriptors.dinov2 import Dinov2
from bvwc_jax.descriptors.pretrained import Weights
from bvwc_jax.model.jax_export import serialize
from tests.helpers import run_python, tinted, write_network
from third_party import dinov2_peers

IMAGES, LABELS = tinted(6, 0)
PIXELS = np.float32(IMAGES[0] / 255)


@pytest.fixture(scope="module")
def tiny(network):
    changes = {"descriptor.weights": str(network), "descriptor.patches": 16}
    config = bvwc_jax.get_config("pretrained", changes | {"choose.weights": (1, 2)})
    return bvwc_jax.fit(
        IMAGES, LABELS, config=bvwc_jax.get_config(config, {"classifier.c": 10})
    )


def joined(tokens):
    return np.vstack([tokens.class_token, tokens.patches.descriptors])


@pytest.mark.parametrize("shape", [(224, 224), (150, 300), (518, 518)])
def test_tokens_are_those_of_transformers(real, shape, tmp_path):
    pytest.importorskip("transformers", reason="Opt in: pip install torch transformers")
    image = np.random.default_rng(0).random((*shape, 3), np.float32)
    gated = str(write_network(tmp_path, gated=True))
    for name in ("facebook/dinov2-small", gated):
        wanted = dinov2_peers.in_pytorch(name)(dinov2_peers.standardised(image[None]))
        tokens = bvwc_jax.dense_dinov2(image, bvwc_jax.load_dinov2(name))
        np.testing.assert_allclose(joined(tokens), wanted[0], atol=1e-3)


def test_the_real_network_knows_things_across_views(real):
    from skimage import data

    def token(photo):
        pixels = np.asarray(Image.fromarray(photo).resize((126, 98)), np.float32) / 255
        token = bvwc_jax.dense_dinov2(pixels, real).class_token
        return token / np.linalg.norm(token)

    photos = [data.chelsea(), data.astronaut(), data.coffee()]
    whole = np.array([token(x) for x in photos])
    other = np.array([token(x[30:-20, ::-1][:, 40:, ::-1].copy()) for x in photos])
    cosines = whole @ other.T
    assert cosines.diagonal().min() > 0.6
    assert cosines[~np.eye(3, dtype=bool)].max() < 0.3


@pytest.mark.parametrize(("shape", "grid"), [((90, 90), (4, 4)), ((50, 90), (3, 5))])
def test_the_descriptor_is_the_network_on_the_resized_image(network, shape, grid):
    weights, image = bvwc_jax.load_dinov2(network), PIXELS[: shape[0], : shape[1]]
    size = (14 * grid[1], 14 * grid[0])
    bands = [Image.fromarray(x.copy()).resize(size) for x in image.transpose(2, 0, 1)]
    wanted = joined(bvwc_jax.dense_dinov2(np.dstack(bands), weights))
    planes = np.ones((100, 100, 3), np.float32)  # The padding must not count.
    planes[: shape[0], : shape[1]] = image @ TO_PLANES
    canvas = Canvas(planes[..., 0], planes[..., 1:], np.array(shape))
    own, whole = (
        jax.jit(Dinov2(width=32, patches=16, class_token=x))(canvas, weights)
        for x in (False, True)
    )
    np.testing.assert_allclose(
        np.vstack([whole.descriptors, own.descriptors[own.mask]]),
        wanted / np.linalg.norm(wanted, axis=1, keepdims=True),
        atol=1e-4,
    )
    np.testing.assert_allclose(
        own.positions[own.mask].mean(0), np.add(shape, 1) / 2, 1e-5
    )


def test_half_the_depth_is_the_network_without_its_later_layers(network):
    weights, planes = bvwc_jax.load_dinov2(network), PIXELS[:56, :56] @ TO_PLANES
    first = weights.arrays | {"layers": weights.arrays["layers"][:1]}
    wanted = joined(
        bvwc_jax.dense_dinov2(PIXELS[:56, :56], Weights(first, weights.sha256))
    )[1:]
    canvas = Canvas(planes[..., 0], planes[..., 1:], np.array([56, 56]))
    own = jax.jit(Dinov2(width=32, patches=16, depth=0.5))(canvas, weights)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    np.testing.assert_allclose(own.descriptors, wanted, atol=1e-4)


def test_the_preset_is_a_pure_function_with_exact_explanations(tiny):
    assert tiny.predict(tinted(2, 1)[0]) == LABELS[:4]
    scores = tiny.scores(PIXELS)[0]
    np.testing.assert_allclose(tiny(PIXELS), scores, atol=1e-4)
    program = jax.export.deserialize(bytearray(serialize(tiny)))
    np.testing.assert_allclose(program.call(PIXELS), scores, atol=1e-4)
    score = jax.jit(lambda m, x: m(x)[0])
    slope = jax.jit(jax.grad(score, 1))(tiny, PIXELS)
    step = 1e-3 * slope / np.linalg.norm(slope)
    rise = score(tiny, PIXELS + step) - score(tiny, PIXELS - step)
    assert float(rise) == pytest.approx(2 * float(np.sum(slope * step)), rel=0.05)
    why = bvwc_jax.explain(tiny, PIXELS)
    assert why.contributions.sum() + why.bias == pytest.approx(why.score, abs=1e-4)
    token = slice(*np.cumsum(tiny.encoder.widths)[:2])  # The second channel.
    own = (
        tiny.encode(PIXELS)[0, token] @ tiny.classifier.weights[token, scores.argmax()]
    )
    assert why.class_token == pytest.approx(own, abs=1e-4)


def test_channels_run_the_network_once(tiny):
    layers = str(jax.make_jaxpr(tiny)(PIXELS)).count("name=_layer")
    assert (len(tiny.encoder.structure), layers) == (3, 2)


def test_the_commands(tiny, bvwc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save("m.npz")
    for image, label in zip(IMAGES[:2], LABELS[:2], strict=True):
        (tmp_path / label).mkdir()
        Image.fromarray(image).save(f"{label}/a.png")
    assert (
        "class token" in bvwc("explain", "--model=m.npz", "red", "--output=.a.png").out
    )
    assert "100.0%" in bvwc("evaluate", "--model=m.npz", "--data=.", "--workdir=.r").out


def test_a_file_names_its_weights_and_does_not_hold_them(
    tiny, network, tmp_path, monkeypatch
):
    tiny.save(path := tmp_path / "m.npz")
    with np.load(path) as stored:
        assert not [name for name in stored if "descriptor" in name]
        main = json.loads(stored["header"].item())["channels"]["main"]
    assert (main["descriptor.weights"], len(main["descriptor.sha256"])) == (
        str(network),
        64,
    )
    for folder, message in [
        (tmp_path / "nowhere", "no weights in.*BVWC_WEIGHTS"),
        (write_network(tmp_path / "other", seed=1), "SHA-256.*train again"),
    ]:
        monkeypatch.setenv("BVWC_WEIGHTS", str(folder))
        with pytest.raises(InputError, match=message):
            bvwc_jax.load(path)
    monkeypatch.setenv(
        "BVWC_WEIGHTS", str(shutil.copytree(network, tmp_path / "moved"))
    )
    np.testing.assert_array_equal(
        bvwc_jax.load(path).scores(PIXELS), tiny.scores(PIXELS)
    )
    with pytest.raises(InputError, match="have been changed"):
        jax.tree.map(lambda x: 2 * x, tiny).save(path)


def test_faulty_weights_are_named(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("No network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match="No network.*descriptor.weights=FOLDER"):
        bvwc_jax.load_dinov2("nobody/nothing")
    (write_network(tmp_path) / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match="not a plain DINOv2"):
        bvwc_jax.load_dinov2(tmp_path)
    (tmp_path / "model.safetensors").write_text("cut")
    with pytest.raises(InputError, match="damaged"):
        bvwc_jax.load_dinov2(tmp_path)


def test_other_presets_import_nothing_for_weights(model_path, data):
    script = (
        "import sys, bvwc_jax; bvwc_jax.load(sys.argv[1]); bvwc_jax.fit;"
        "print({'huggingface_hub', 'safetensors', 'torch'} & set(sys.modules))"
    )
    assert run_python("-c", script, model_path) == "set()\n"


@pytest.mark.slow
def test_with_the_channels_of_accurate_on_grey_images(network, data):
    changes = {
        "descriptor.weights": str(network),
        "descriptor.patches": 16,
        "image.min_side": 0,
    }
    config = bvwc_jax.get_config(
        "pretrained_accurate", changes | {"choose.weights": (1,)}
    )
    model = bvwc_jax.fit(data, config=config)
    assert {"tokens", "class_token", "curvature"} <= model.encoder.parts.keys()
    assert "color" not in model.encoder.parts
    assert bvwc_jax.evaluate(model, data).metrics["accuracy"] > 0.8


@pytest.mark.parametrize("fault", ["cut short", "one bit", "config"])
def test_damaged_weights_in_the_hubs_cache_are_fetched_again(
    fault, network, tmp_path, monkeypatch
):
    """The cache is laid out as the hub's documentation has it."""
    repository, commit, fetched = tmp_path / "models--some--net", "c" * 40, []
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)

    def download(name, file, revision, force_download=False):
        content, link = (
            (Path(network) / file).read_bytes(),
            repository / "snapshots" / revision / file,
        )
        blob = repository / "blobs" / hashlib.sha256(content).hexdigest()
        if force_download or not blob.exists():
            blob.write_bytes(content)
            fetched.append(file)
        if not link.exists():
            link.symlink_to(blob)
        return link

    config, tensors = (
        download("", x, commit) for x in ("config.json", "model.safetensors")
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    wanted, content = bvwc_jax.load_dinov2("some/net").sha256, tensors.read_bytes()
    assert len(fetched) == 2
    if fault == "config":
        config.write_text("{")
    else:
        tensors.write_bytes(
            content[:-1] + bytes([content[-1] ^ 1]) * (fault == "one bit")
        )
    assert bvwc_jax.load_dinov2("some/net").sha256 == wanted and len(fetched) == 4


def test_weights_in_the_hubs_shared_store_are_not_damaged(
    network, tmp_path, monkeypatch
):
    store = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    repository, commit = tmp_path / "models--some--net", "c" * 40
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for file in ("config.json", "model.safetensors"):
        content = (Path(network) / file).read_bytes()
        blob = repository / "blobs" / hashlib.sha256(content).hexdigest()
        blob.write_bytes(content)
        (repository / "snapshots" / commit / file).symlink_to(blob)
    assert store.publish_blob_to_shared_store(
        blob_path=str(blob),
        xet_hash="e" * 64,
        cache_dir=tmp_path,
        expected_size=len(content),
    )
    assert blob.resolve().name == "e" * 64
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert bvwc_jax.load_dinov2("some/net").sha256 == blob.name
