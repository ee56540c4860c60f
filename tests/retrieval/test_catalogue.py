"""An index under a full disk, a kill, other programs and a read-only folder."""

import contextlib
import os
import shutil
import signal
import sqlite3
import tempfile
import threading
from pathlib import Path

import pytest

from bvwc_jax import InputError, build_index, open_index
from bvwc_jax.retrieval.catalogue import FILE, Catalogue
from tests.helpers import ROOT, start_python

STORED = ROOT / "tests/released/v2"
_KILLED = """
import os, signal, sys
from bvwc_jax.retrieval import building, filling, relearning
stored = lambda *_: building.read_signature_encoder(building.Catalogue(index))
filling._from_readable = stored
index = building.Path(sys.argv[1], "index.sqlite")
relearning._swap = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
building.build_index((), sys.argv[1], relearn=True)
"""


@pytest.fixture(autouse=True)
def stored(monkeypatch):
    """A released index, where another user can reach it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in ("index", "photos"):
            shutil.copytree(STORED / name, Path(folder, name))
        monkeypatch.chdir(folder)
        yield Path(folder)


def answers(index):
    query = sorted(Path("photos").iterdir())[0]
    return [(x.image, round(x.score, 4)) for x in index.search(query, verify=0)[0]]


def in_wal():
    return Path("index", FILE).read_bytes()[18] == 2


@contextlib.contextmanager
def read_only():
    os.chmod("index", 0o555)
    if root := not os.geteuid():
        os.seteuid(65534)
    try:
        yield
    finally:
        if root:
            os.seteuid(0)
        os.chmod("index", 0o755)


def count():
    catalogue = Catalogue(Path("index", FILE))
    with catalogue.transaction():
        return sum(len(numbers) for numbers, _ in catalogue.blocks())


def test_the_last_reader_leaves_a_plain_file():
    reader, writer = open_index("index"), Catalogue(Path("index", FILE))
    with writer.writing():
        len(reader)
    del writer
    assert in_wal()
    del reader
    assert not in_wal() and os.listdir("index") == [FILE]


def test_a_read_only_folder_opens_a_file_that_was_left_in_wal_mode():
    with contextlib.closing(sqlite3.connect(f"index/{FILE}")) as other:
        other.execute("PRAGMA journal_mode = WAL")
    with read_only():
        assert in_wal() and count() == 6


def test_a_kill_while_relearning_loses_nothing(stored):
    before = answers(open_index("index"))
    killed = start_python("-c", _KILLED, stored / "index")
    killed.communicate(timeout=200)
    assert killed.returncode == -signal.SIGKILL
    with read_only():
        assert count() == 6
    reader = open_index("index")
    assert answers(reader) == before
    assert build_index((), "index", relearn=True).last_update[:2] == (0, 6)
    assert answers(reader) == before and not list(Path("index").glob("relearning*"))


@pytest.mark.parametrize("full", ["relearning", "index"])
def test_a_full_disk_while_relearning_loses_nothing(full, monkeypatch):
    reader, opening = open_index("index"), Catalogue.__init__
    before = answers(reader)

    def limited(self, path, **options):
        opening(self, path, **options)
        if path.name.startswith(full):
            self.sql.execute("PRAGMA max_page_count = 1")  # So, its present size.

    with monkeypatch.context() as patch, pytest.raises(InputError) as refusal:
        patch.setattr(Catalogue, "__init__", limited)
        build_index((), "index", relearn=True, config={"codebook.size": 200})
    assert "disk is full. Free some room" in str(refusal.value)
    assert answers(reader) == answers(open_index("index")) == before


def test_a_write_waits_for_another_programs():
    ours = Catalogue(Path("index", FILE))
    with ours.writing():
        other = sqlite3.connect(
            f"index/{FILE}", isolation_level=None, check_same_thread=False
        )
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.3, other.close).start()
        with ours.transaction(writes=True):
            ours.note(waited=True)
    assert ours.about["waited"]


@pytest.mark.parametrize("name", ["LOCKED", "NOMEM", "INTERRUPT", "PROTOCOL", "ERROR"])
def test_only_damage_is_called_so(name):
    error = sqlite3.OperationalError("it failed")
    error.sqlite_errorname = f"SQLITE_{name}"
    with (
        pytest.raises(
            InputError, match="Cannot use the index index: it failed"
        ) as refusal,
        Catalogue(Path("index", FILE)).transaction(),
    ):
        raise error
    assert "Delete" not in str(refusal.value)
