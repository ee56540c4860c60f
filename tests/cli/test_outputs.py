"""Nothing of a user's is lost, and nothing is left behind."""

import csv
import dataclasses
import errno
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

import bvwc_jax
from bvwc_jax import InputError
from bvwc_jax.host import files
from bvwc_jax.runtime import features, memory
from tests.helpers import BVWC_FLAGS, ROOT, small_config, start_python


@pytest.mark.parametrize(
    "text",
    [
        "path,label,score\na.png,oak,5\n",
        "path,label,score,checked\na.png,oak,0.500000,yes\n",
        "path,label,score\na.png,,\n",
        "path,label,scorer\na.png,oak,me\n",
        "path,label,score\r\na.png,oak,0.500000\r\n",
    ],
)
def test_predict_keeps_a_users_table(bvwc, data, model_path, tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    outcome = bvwc("predict", f"--model={model_path}", data, f"--output={path}")
    assert "left as it is" in outcome.err
    assert path.read_bytes() == text.encode()


def test_odd_names_stay_whole(bvwc, data, model, tmp_path):
    dataclasses.replace(model, classes=("a\udcff", "b", "c", "d")).save(tmp_path / "m")
    image = shutil.copy(data / "test/dots/00.png", tmp_path / "a\rb.png")
    given, table = [f"--model={tmp_path / 'm'}", image], tmp_path / "a.csv"
    for _ in range(2):  # Its own table it may replace.
        assert bvwc("predict", *given, f"--output={table}").status == 0
    _, row = csv.reader(io.StringIO(table.read_bytes().decode(), newline=""))
    assert row[0] == str(image)
    picture = f"--output={tmp_path / 'a.png'}"
    assert bvwc("explain", *given, "--label=a\udcff", picture).status == 0


def test_train_checks_its_outputs_first(bvwc, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("own.npz", header="{}", weights=[1])
    for flags, message in [
        (["--model=own.npz"], "left as it is"),
        (["--model=w1", "--workdir=w1"], "as a folder"),
        (["--model=w1", "--workdir=w1/deeper"], "as a folder"),
        (["--model=new/"], "is a folder"),
        ([f"--model=new/{'x' * 300}"], "too long"),
    ]:
        outcome = bvwc("train", f"--data={data}", *flags)
        assert message in outcome.err and "Training" not in outcome.err
    assert os.listdir() == ["own.npz"]


def test_saving_again_keeps_the_link_and_the_mode(model, tmp_path):
    (real := tmp_path / "real.npz").touch(0o640)
    (link := tmp_path / "link.npz").symlink_to(real.name)
    model.save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert bvwc_jax.load(real).classes == model.classes


@pytest.mark.parametrize("nameless", [True, False])
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, nameless, monkeypatch):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
        (old := tmp_path / ".partial-0123456789ab").touch()
        os.utime(old, (0, 0))
    files.write_text(tmp_path / "a", "old")
    with (
        pytest.raises(OSError, match=f"space.*{tmp_path}"),
        files.replacing(tmp_path / "a"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has nameless files.")
def test_a_kill_would_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_spill_folder", lambda: tmp_path)
    rows = np.ones((3, 4), np.float32)
    with files.replacing(tmp_path / "a"), features.holding(rows, 3, 4, 1e-9) as held:
        assert (held[:].sum(), os.listdir(tmp_path)) == (12, [])


def test_spilling_avoids_memory_and_checks_the_disk(data, tmp_path, monkeypatch):
    mount = SimpleNamespace(mountpoint=tempfile.gettempdir(), fstype="tmpfs")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9))
    config = small_config(runtime={"memory_gb": 1e-5})
    for workdir in (None, tmp_path):
        with pytest.raises(InputError, match=f"{tmp_path} has 9e-09 GB free"):
            bvwc_jax.fit(data, config=config, workdir=workdir)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"pooling.grids": 1000, "codebook.size": 16}, "pooling.grids"),
        ({"pooling.grids": 90, "classifier.solver": "primal"}, "lower pooling.grids"),
        ({"codebook.samples": 10**9, "descriptor.stride": 1}, "lower codebook.samples"),
        (
            {"image.max_side": 4096, "image.min_side": 2100, "descriptor.stride": 1},
            "raise descriptor.stride",
        ),
    ],
)
def test_what_memory_cannot_hold_is_refused(data, changes, advice, monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 4e9)
    with pytest.raises(InputError, match=advice):
        bvwc_jax.fit(data, config=bvwc_jax.get_config("llc", changes))


def test_train_saves_when_its_reader_has_left(data, model, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["train", f"--data={data}", f"--model={tmp_path / 'm'}", *BVWC_FLAGS]
    subprocess.run(
        [sys.executable, "-m", "bvwc_jax", *command],
        stdout=writer,
        stderr=writer,
        cwd=ROOT,
        check=True,
    )
    os.close(writer)
    assert bvwc_jax.load(tmp_path / "m").classes == model.classes


def test_standard_output_is_utf_8_and_x64_changes_nothing(data, model, tmp_path):
    dataclasses.replace(model, classes=tuple("猫犬鳥魚")).save(tmp_path / "m")
    image = data / "test/dots/00.png"
    output = subprocess.check_output(
        [sys.executable, "-m", "bvwc_jax", "predict", f"--model={tmp_path}/m", image],
        cwd=ROOT,
        env=os.environ
        | {"PYTHONIOENCODING": "cp1252", "JAX_ENABLE_X64": "1", "BVWC_KERNELS": "jax"},
    )
    _, label, score = output.decode().splitlines()[1].split(",")
    assert (label, float(score)) == (
        "犬",
        pytest.approx(model.scores(image).max(), 0.01),
    )


def test_an_early_interrupt_shows_no_traceback():
    script = (  # A shell's background jobs start with the signal ignored.
        "import runpy, signal; signal.signal(signal.SIGINT, "
        "signal.default_int_handler);runpy.run_module('bvwc_jax', run_name='__main__')"
    )
    with start_python("-X", "importtime", "-c", script, "demo") as process:
        assert any("numpy" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert "Interrupted." in errors and "Traceback" not in errors


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_a_fork_is_refused(model):
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            model.predict(np.eye(40))
        except InputError as error:
            os._exit(7 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_hosts_keep_their_devices_and_their_signals(bvwc, data, monkeypatch):
    def initialize(*_, **options):
        seen.update(
            options, preempted=jax.config.values["jax_enable_preemption_service"]
        )
        raise InputError("Joined")

    seen = {}
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    flags = "--coordinator=first:9 --coordinator_bind=0.0.0.0:9 --num_processes=2"
    bvwc("train", f"--data={data}", "--model=m", *flags.split(), "--process_id=0")
    assert seen["coordinator_bind_address"] == "0.0.0.0:9"
    assert seen["cluster_detection_method"] == "deactivate"
    assert (seen["local_device_ids"], seen["preempted"]) == (None, False)
