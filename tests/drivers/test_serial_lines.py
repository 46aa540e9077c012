import math

import pytest
from drivers.contract import DriverContract
from hypothesis import given
from hypothesis import strategies as st

from rigrec_drivers.serial_lines.parser import MAX_LINE_BYTES, LineParser, LineSplitter, NoSample
from rigrec_drivers.serial_lines.splices import ParsedLine, SpliceFilter

COLUMNS = ["t", "n", "co2", "temp"]


class TestSerialLines(DriverContract):
    driver = "serial-lines"


def parser(**options):
    return LineParser(COLUMNS, time_column="t", time_unit_ns=1000, counter_column="n", **options)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("1500,7,412,21.5", {}),
        (" 1500, 7, 412, 21.5,", {}),
        ("1500\t7\t412\t21.5", {}),
        ("1500  7 412 21.5", {}),
        ("1500;7;412;21,5", {}),
        ("1500:7:412:21.5", {"separator": ":"}),
        ("t=1500 n=7 co2=412 temp=21.5", {}),
        ("T:1500,N:7,CO2:412,Temp:21.5,other:x", {}),
        ("temp = 21,5; co2 = 412; n = 7; t = 1500", {"format": "key=value"}),
        ('{"t": 1500, "n": 7, "co2": 412, "temp": 21.5, "id": "a"}', {}),
        ("[1500, 7, 412, 21.5]", {"format": "json"}),
        ("at 1500 #7: 412 ppm, 21.5 C", {"pattern": r"at (\d+) #(\d+): (\d+) ppm, (\S+) C"}),
        ("21.5 412 7 1500", {"pattern": r"(?P<temp>\S+) (?P<co2>\S+) (?P<n>\S+) (?P<t>\S+)"}),
    ],
)
def test_reads_each_format(line, options):
    assert parser(**options).parse(line.encode()) == ([412, 21.5], 1_500_000, 7)


@pytest.mark.parametrize(
    "line",
    [
        b"t,n,co2,temp",
        b"time\tnumber\tppm\tdegrees",
        b"boot v1.2",
        b"Version 1.2",
        b"Found 3 sensors, starting",
        b"3 sensors found",
        b"rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)",
        b"# 1500,7,412,21.5",
        b"// co2=400 is the baseline",
        b"CO2: calibrating",
        b'{"status": "ready"}',
        b"--------",
    ],
)
def test_a_banner_a_header_or_a_comment_is_no_lost_sample(line):
    assert parser().parse(line) is NoSample.TEXT


@pytest.mark.parametrize(
    "line",
    [
        b"7,412,21.5",
        b"1500,7,4x2,21.5",
        b"15",
        b"\xff1,2,3,4",
        b"nan,2,3,4",
        b"1e999,2,3,4",
        b",2,3,4",
        b"t=1500 n=7 co2=4#2 temp=21.5",
        b'{"t": 1500, "n": 7, "co',
        b'0, "n": 7, "co2": 412, "temp": 21.5}',
    ],
)
def test_a_damaged_sample_is_garbled(line):
    assert parser().parse(line) is NoSample.GARBLED


def test_a_pattern_separates_its_own_damaged_lines_from_other_messages():
    positions = LineParser(["x"], pattern=r"\$POS,(\d+\.\d\d)$")
    assert positions.parse(b"$POS,7.1") is NoSample.GARBLED
    assert positions.parse(b"$DIST,7.10,3,4") is NoSample.TEXT


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"1500,7,,21.5", [math.nan, 21.5]),
        (b"1500,7,412,", [412, math.nan]),
        (b"1500\t7\t412\t", [412, math.nan]),
        (b"1500;7;ovf;21,5", [math.nan, 21.5]),
        (b"t=1500 n=7 co2= temp=21.5", [math.nan, 21.5]),
        (b"t:1500,n:7,co2:412,temp:", [412, math.nan]),
        (b'{"t": 1500, "n": 7, "temp": 21.5}', [math.nan, 21.5]),
        (b"1500,7,412,21.5,99", [412, 21.5]),
        (b"1500,7,412,21.5,ok,12:30", [412, 21.5]),
    ],
)
def test_an_empty_field_or_a_new_column_keeps_the_other_values(line, expected):
    reading = parser().parse(line)
    assert reading.values == pytest.approx(expected, nan_ok=True)
    assert (reading.time_ns, reading.counter) == (1_500_000, 7)


def test_a_header_locates_the_columns_around_a_new_one():
    lines = parser()
    assert lines.parse(b"t,n,humidity,CO2,temp") is NoSample.TEXT
    assert lines.parse(b"1500,7,55,412,21.5").values == [412, 21.5]


def test_a_short_line_of_a_device_that_ends_lines_with_a_separator_is_garbled():
    lines = parser()
    assert lines.parse(b"1500,7,412,21.5,").values == [412, 21.5]
    assert lines.parse(b"8,412,21,") is NoSample.GARBLED


def test_a_comma_in_a_single_column_is_not_guessed():
    assert LineParser(["x"]).parse(b"21,5") is NoSample.AMBIGUOUS
    assert LineParser(["x"], separator=";").parse(b"21,5").values == [21.5]
    assert LineParser(["x"], separator=",").parse(b"21,5").values == [21]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,400,21 2,401,213,402,21 4,403,21", [1, None, 4]),
        ("1,400,21 2,403,402,21 4,403,21", [1, None, 4]),
        ("1,400,21 2,401,22,7 3,402,21", [1, 2, 3]),
        ("1,400,21 2,401,22,21 3,402,22,21", [1, 2, 3]),
        ("1,400,21 2,401,21,5,6 3,402,21,5,6", [1, 2, 3]),
        ("1,400,21 2,401,22,21", [1, 2]),
    ],
)
def test_two_spliced_lines_are_not_taken_for_a_new_column(text, expected):
    lines, splices, results = LineParser(["n", "co2", "temp"]), SpliceFilter(), []
    for line in text.split():
        results += splices.feed(ParsedLine(lines.parse(line.encode()), 0, lines.fields))
    results += splices.flush()
    assert [None if line.result is NoSample.GARBLED else line.result.values[0] for line in results] == expected


@given(st.integers(-(2**63), 2**64 - 1))
def test_an_integer_keeps_all_its_bits(number):
    for line in (f"{number}", f"x={number}", f'{{"x": {number}}}'):
        assert LineParser(["x"]).parse(line.encode()).values == [number]


def test_keeps_nanoseconds_and_missing_values():
    reading = LineParser(["t", "x"], time_column="t", time_unit_ns=10**9).parse(b'{"t":1798911813.729091992,"x":null}')
    assert reading.time_ns == 1798911813729091992
    assert math.isnan(reading.values[0])


@given(st.lists(st.sampled_from([b"\r", b"\n", b"1,2", b"{", b"=", b"\xff", b"x" * (MAX_LINE_BYTES - 2)])), st.data())
def test_lines_do_not_depend_on_how_bytes_are_split(parts, data):
    whole = b"".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    splitter = LineSplitter()
    pieces = [line for a, b in zip([0, *cuts], [*cuts, None], strict=True) for line in splitter.feed(whole[a:b])]
    assert pieces == LineSplitter().feed(whole)


@given(st.text(alphabet='0123456789.,;=:e-{}[]" tnco', max_size=40))
def test_any_line_gives_a_whole_reading_or_none(text):
    reading = parser().parse(text.encode())
    assert isinstance(reading, NoSample) or len(reading.values) == 2
