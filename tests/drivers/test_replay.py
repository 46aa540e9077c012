import imagecodecs
import numpy as np
import pytest
from harness import cli, cli_json, write_rig
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

import rigrec
from rigrec.driver import InputError, read_blocks, read_table

TABLE = [[0, 1.5, -2], [0.25, 1000.125, np.nan], [0.3, 3, 4]]


def test_each_kind_of_file_plays_once_and_reads_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    depths = rng.integers(0, 5000, (11, 130, 140), "uint16")
    for number, depth in enumerate(depths):
        imagecodecs.imwrite(tmp_path / f"depth_{number}.png", depth)
    jpeg = imagecodecs.jpeg8_encode(rng.integers(0, 255, (48, 64, 3), "uint8"))
    (tmp_path / "color.jpg").write_bytes(jpeg)
    np.save(tmp_path / "emg.npy", emg := rng.normal(size=(1010, 2)).astype("float32"))
    wavfile.write(tmp_path / "sound.wav", 16_000, sound := rng.integers(-9000, 9000, 8000, "int16"))
    (tmp_path / "air.csv").write_text("Kitchen\n\nTime;co2;rh\n0;1,5;-2\n0,25;1000,125;\n0,3;3;4\n")
    streams = {
        "depth": {"files": "depth_*.png", "rate_hz": 15},
        "color": {"files": "color.jpg", "rate_hz": 15},
        "emg": {"files": "emg.npy", "rate_hz": 2000, "packet_samples": 20},
        "sound": {"files": "sound.wav"},
        "air": {"files": "air.csv", "time_column": "time"},
    }
    rig = write_rig(tmp_path, {"cam": {"driver": "replay", "streams": streams}})
    session = rigrec.open(cli_json("record", rig, "-p", "1", "-s", "1")["folder"])

    assert np.array_equal(session["cam/depth"].read()[1], depths)
    assert session["cam/color"].read(raw=True)[1] == [jpeg]
    assert session["cam/color"].read()[1].shape == (1, 48, 64, 3)
    assert np.array_equal(session["cam/emg"].read()[1], emg)
    assert np.array_equal(session["cam/sound"].read()[1][:, 0], sound)
    assert (session["cam/sound"].kind, session["cam/air"].channels) == ("audio", ["co2", "rh"])
    times_s, air = session["cam/air"].read()
    assert np.allclose(np.column_stack([times_s - times_s[0], air]), TABLE, atol=0.01, equal_nan=True)
    assert not any(stream.gaps for stream in session.values())


def test_a_missing_file_is_named(tmp_path):
    rig = write_rig(tmp_path, {"cam": {"driver": "replay", "streams": {"x": {"files": "no_*.png", "rate_hz": 1}}}})
    assert "no file matches" in cli("check", rig, code=1).stdout
    assert "no file matches" in cli("record", rig, "-p", "1", "-s", "1", "--wait", "0", code=1).stderr
    assert not (tmp_path / "recordings").exists()


@pytest.mark.parametrize(
    "text",
    [
        "t,a,b\n0,1.5,-2\n0.25,1000.125,\n0.3,3,4",
        "\ufefft,a,b\r\n0,1.5,-2\r\n\r\n0.25,1000.125,NaN\r\n,,\r\n0.3,3,4\r\n",
        "sep=;\nT;A;B\n0;1,5;-2\n0,25;1000,125;#N/A\n0,3;3;4\n",
        'Export of Monday,,\n\nt,a,b,\n0,"1,5",-2,\n"0,25","1000,125",,\n"0,3",3,4,\n',
        "# t\ta\tb\n0\t1.5\t-2\n0.25\t1000.125\t\n0.3\t3\t4\n",
        "t,a,b\n[s],[ppm],-\n0,1.5,-2\n0.25,1000.125,\n0.3,3,4",
        "b,a,t\n-2,1.5,0\n,1000.125,0.25\n4,3,0.3",
        "t a b\n0  1.5 -2\n0.25 1000.125 nan\n0.3 3 4\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    table = read_table(tmp_path / "t.csv")
    assert np.array_equal(table.numbers(list(map(table.column, "tab"))), TABLE, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a;b\n1,234;5\n", "line 2: '1,234'"),
        (b"a,b\n1,2\n3,4\n1,2,3\n", "line 4 has 3 cells"),
        ("a,b".encode("utf-16"), "UTF-8"),
        (b"\n", "empty"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "t.csv").numbers([0, 1])


@pytest.mark.parametrize("text", ["a,b\nNaN,1\n2,3\n", "a,b\n,1\n2,3\n", "nan,1\n2,3\n"])
def test_a_first_row_with_a_missing_value_is_not_taken_for_the_header(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert np.array_equal(read_table(tmp_path / "t.csv").numbers([0, 1]), [[np.nan, 1], [2, 3]], equal_nan=True)


def test_a_row_that_begins_with_a_hash_is_data_unless_it_is_a_comment(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n#N/A,3\n# paused, then resumed\n#note\n#DIV/0!,\n4,5\n")
    table = read_table(tmp_path / "t.csv")
    assert np.array_equal(table.numbers([0, 1]), [[1, 2], [np.nan, 3], [np.nan, np.nan], [4, 5]], equal_nan=True)
    assert list(table.lines) == [2, 3, 6, 7]

    (tmp_path / "t.csv").write_text('label,start,stop\n#1 Cooking,0.1,0.5\n"Two\nlines",1,2\n# of steps,2,3\n')
    table = read_table(tmp_path / "t.csv")
    assert [row[0] for row in table.rows] == ["#1 Cooking", "Two\nlines", "# of steps"]
    assert list(table.lines) == [2, 4, 5]


def read_in_blocks(path, block_rows):
    return np.concatenate([block.numbers([0, 1]) for block in read_blocks(path, block_rows=block_rows)])


def test_the_decimal_mark_is_decided_once_for_a_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a;b\n" + "1,234;5\n" * 12_000 + "1,5;5\n" + "2,345;5\n" * 12_000)
    assert set(read_in_blocks(path, 2000)[:, 0]) == {1.234, 1.5, 2.345}
    path.write_text("a;b\n" + "1,5;5\n" * 12_000 + "1.234;5\n")
    with pytest.raises(InputError, match=r"line 12002: '1\.234'"):
        read_in_blocks(path, 2000)


@given(
    st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.none() | st.integers(-999, 999))),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
    st.integers(1, 5),
)
def test_any_table_reads_back_whatever_the_block_size(tmp_path_factory, rows, marks, block_rows):
    separator, decimal_mark = marks
    rows = [(0.5, 1), *rows]
    lines = [f"{a}{separator}{'' if b is None else b}".replace(".", decimal_mark) for a, b in rows]
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_text("\n".join([f"a{separator}b", *lines]))
    assert np.array_equal(read_in_blocks(path, block_rows), np.array(rows, float), equal_nan=True)


def test_a_tables_integers_keep_all_64_bits(tmp_path):
    ids = [2**63 - 1, -(2**63) + 1, 7]
    stamps_ns = [1799406690199158585 + 10**8 * row for row in range(3)]
    (tmp_path / "ids.csv").write_text("id,n\n" + "".join(f"{number},1\n" for number in ids))
    rows = "".join(f"{stamp_ns},{number},0.5\n" for stamp_ns, number in zip(stamps_ns, ids, strict=True))
    (tmp_path / "mixed.csv").write_text(f"t,id,x\n{rows}")
    streams = {
        "ids": {"files": "ids.csv", "rate_hz": 10},
        "mixed": {"files": "mixed.csv", "time_column": "t", "time_unit": "ns"},
    }
    rig = write_rig(tmp_path, {"file": {"driver": "replay", "streams": streams}})
    session = rigrec.open(cli_json("record", rig, "-p", "1", "-s", "1")["folder"])
    assert session["file/ids"].read()[1].tolist() == [[number, 1] for number in ids]
    assert session["file/mixed_id_int64"].read()[1].ravel().tolist() == ids
    assert session["file/mixed"].read()[1][:, 1].tolist() == [0.5] * 3
