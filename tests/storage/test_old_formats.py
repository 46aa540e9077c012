"""Takes as released versions stored them. Each must keep opening, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import cli, cli_json
from lab_drivers import sample

import rigrec


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def test_it_opens_whole(stored, tmp_path):
    session = rigrec.open(shutil.copytree(stored, tmp_path / "take"))
    then = json.loads((stored / "session.json").read_text())["streams"]
    assert {name: len(stream) for name, stream in session.items()} == {name: s["samples"] for name, s in then.items()}
    assert not any(stream.gaps for stream in session.values())
    numbers = session["zoo/number"].read()[1][:, 0].tolist()
    for kind in ("events", "text", "points", "cube", "audio", "depth", "yuyv", "heat", "scaled"):
        values = session[f"zoo/{kind}"].read(raw=True)[1]
        assert all(np.array_equal(value, sample(kind, n)) for value, n in zip(values, numbers, strict=True))
    assert session["logger/count"].refilled().any()
    assert set(np.diff(session["logger/count"].read()[1][:, 0])) == {1}
    cli("verify", session.path)


def test_info_gives_the_takes_own_format_and_compaction_accepts_both(tmp_path):
    for version, raw_frames in ((1, 0), (2, 42)):
        directory = shutil.copytree(Path(__file__).parent / f"format-{version}", tmp_path / str(version))
        info = cli_json("info", directory)
        assert (info["format"], info["raw_frames"]) == (version, raw_frames)
        assert cli_json("compact", directory)["compacted_frames"] == raw_frames
