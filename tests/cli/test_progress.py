"""Progress in a log file."""

import itertools
import types

from bvwc_jax.host import progress


def test_a_log_file_gets_a_whole_line_every_ten_seconds(monkeypatch, capsys):
    clock = types.SimpleNamespace(monotonic=itertools.count(0, 4).__next__)
    monkeypatch.setattr(progress, "time", clock)
    assert list(progress.progress(range(7), "Encoding")) == list(range(7))
    written = capsys.readouterr().err
    assert [line.split()[:3] for line in written.split("\n")] == [
        ["Encoding:", "43%", "3/7"],
        ["Encoding:", "86%", "6/7"],
        [],
    ]
    assert "\r" not in written and "\x1b" not in written
