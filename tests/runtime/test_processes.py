"""Several devices, several hosts, and being killed."""

import signal
import socket

import numpy as np
import pytest

import bvwc_jax
from tests.helpers import BVWC_FLAGS, run_python, small_config, start_python

PRIMAL = {"solver": "primal", "tolerance": 1e-7}
PRIMAL_FLAGS = [f"--config.classifier.{key}={value}" for key, value in PRIMAL.items()]

# Keeps gloo on loopback, and reports each image that the process opens.
HOST = """
import functools, sys
from jaxlib import _jax
from bvwc_jax.cli import hosts
from bvwc_jax.cli.main import main
hosts.HEARTBEAT_SECONDS = 10
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
def report(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".png"):
        sys.stdout.write(f"opened {arguments[0]}\\n")
sys.addaudithook(report)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def alone(data):
    return bvwc_jax.fit(data, config=small_config(classifier=PRIMAL))


def train(data, path, *flags):
    return ["train", f"--data={data}", f"--model={path}", *BVWC_FLAGS, *flags]


def assert_same(path, wanted, data):
    trained = bvwc_jax.load(path)
    np.testing.assert_allclose(
        trained.vocabulary.words, wanted.vocabulary.words, atol=1e-4
    )
    np.testing.assert_allclose(
        trained.scores(data / "test"), wanted.scores(data / "test"), atol=2e-3
    )


def start_hosts(arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [f"--coordinator={address}", "--num_processes=2"]
    return [
        start_python(
            "-c",
            HOST,
            *arguments,
            *flags,
            f"--process_id={index}",
            no_proxy="127.0.0.1",
        )
        for index in range(2)
    ]


def wait_for(process, text):
    assert any(text in line for line in process.stderr)


@pytest.mark.slow
def test_four_devices(data, alone, tmp_path):
    script = (
        "import jax; assert jax.device_count() == 4;"
        "from bvwc_jax.cli.main import main; main()"
    )
    run_python(
        "-c",
        script,
        *train(data, tmp_path / "m.npz", *PRIMAL_FLAGS),
        JAX_NUM_CPU_DEVICES="4",
    )
    assert_same(tmp_path / "m.npz", alone, data)


@pytest.mark.slow
def test_two_hosts_each_read_their_share(data, alone, tmp_path):
    hosts = start_hosts(train(data, tmp_path / "m.npz", *PRIMAL_FLAGS))
    outputs = [host.communicate(timeout=300) for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0], outputs
    opened = [
        {x for x in out.splitlines() if x.startswith("opened")} for out, _ in outputs
    ]
    assert (len(opened[0]), len(opened[1]), len(opened[0] | opened[1])) == (16, 16, 32)
    assert_same(tmp_path / "m.npz", alone, data)


@pytest.mark.slow
def test_when_one_host_dies_the_other_fails(data, tmp_path):
    first, second = start_hosts(train(data, tmp_path / "m.npz"))
    with first, second:
        wait_for(second, "Training on")
        second.terminate()
        try:
            assert second.wait(10) == -signal.SIGTERM
            first.communicate(timeout=200)
        finally:
            first.kill()
            second.kill()
    assert first.returncode != 0
    assert not (tmp_path / "m.npz").exists()


def test_a_killed_run_picks_up_and_gives_the_same_model(data, model, bvwc, tmp_path):
    arguments = train(data, tmp_path / "m.npz", f"--workdir={tmp_path}")
    with start_python("-m", "bvwc_jax", *arguments) as process:
        wait_for(process, "k-means:")
        process.kill()
    assert not (tmp_path / "m.npz").exists()
    assert "Reusing the finished stage bilevel_spectral" in bvwc(*arguments).err
    resumed = bvwc_jax.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(resumed.classifier.weights, model.classifier.weights)


def test_threads_that_encode_on_two_devices_do_not_hang():
    script = """
import numpy as np, bvwc_jax
images = np.random.default_rng(0).integers(0, 256, (200, 160, 160), np.uint8)
config = bvwc_jax.get_config("vlad", {
    "pooling.views": "all", "descriptor.stride": 4, "descriptor.patch_sizes": (30,),
    "codebook.size": 16, "codebook.samples": 2000, "keep.signatures": False,
    "runtime.threads": 6,
})
encoder = bvwc_jax.fit_encoder(images[:20], config=config)
print(len({encoder.encode(images).tobytes() for _ in range(2)}))
"""
    with start_python("-c", script, JAX_NUM_CPU_DEVICES="2") as process:
        try:
            assert process.communicate(timeout=240)[0] == "1\n"
        finally:
            process.kill()
