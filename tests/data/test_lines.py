"""Every line of a file is read, named in a note or refused, and no row changes its place in silence."""

import random
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal as assert_same

from greyscape.data.load import load, load_new
from greyscape.study.errors import StudyError
from greyscape.study.study import Study

CASES = Path(__file__).parent / "cases"
DAY = np.arange(14)
COUNT = (1500 * np.exp(-0.25 * DAY)).round(3)
FRAME = pd.DataFrame({"day": DAY, "count": COUNT})


def study(data, **keys):
    keys = ({} if "step" in keys else {"time": "day", "time_unit": "h"}) | keys
    return Study(equations="dcount/dt = -k*count", parameters={"k": (0.01, 2)}, data=data, **keys)


def read(data, **keys):
    return load(study(data, **keys))[1]


def case(name, **keys):
    return load(Study.read(CASES / f"{name}.toml", keys))[1]


def named(*messages):
    """The numbers of the lines or rows that these messages name."""
    found = set()
    for runs in re.findall(r", (?:line|row)s? ([-\d, ]+)", "\n".join(messages)):
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", runs):
            found |= set(range(int(first), int(last or first) + 1))
    return found


@pytest.fixture
def saved(tmp_path):
    def save(lines):
        (tmp_path / "data.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "data.csv"

    return save


def rows(pattern):
    return [pattern.format(d=day, c=count) for day, count in zip(DAY, COUNT, strict=True)]


@pytest.mark.parametrize(
    ("name", "keys", "step", "noted"),
    [
        ("clock_hhmm", {}, 0.25, set()),
        ("date_yyyymmdd", {}, 1, set()),
        ("ods_24h", {}, 4, set()),
        ("offset_space", {}, 1, set()),
        ("footer_sem", {}, 1, {17, 18, 19}),
        ("footer_xlsx_sum", {}, 1, {16}),
        ("no_header", {"header": False}, 1, set()),
    ],
)
def test_cases_that_are_read(name, keys, step, noted):
    found = case(name, **keys)
    assert_same(found.time, step * DAY)
    assert_same(found.measured[:, 0], COUNT)
    assert named(*found.notes) == noted


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clock_12h", "line 6: .*noon"),
        ("clock_from_zero", "line 14: .*midnight"),
        ("clock_midnight", "line 6: .*midnight"),
        ("cp1250", "Save it as UTF-8"),
        ("date_no_year", "line 9: .*New Year"),
        ("date_two_digit_year", "line 9: .*century"),
        ("ditto_quote", "lines 5-10: a quote"),
        ("no_header", "line 1: .*\n.*header = false"),
        ("short_row", "line 6: this row has 3 cells where 4"),
        ("slipped_cells", "line 2: this row has 4 cells where 3"),
    ],
)
def test_cases_that_are_refused(name, message):
    with pytest.raises(StudyError, match=message):
        case(name)


@pytest.mark.parametrize(
    ("name", "words", "lines"),
    [
        ("hash_ids", "comment", range(9, 16)),
        ("repeated_rows", "whole block of rows is there 4 times", range(16, 58)),
        ("sentinel", "`x` is -999", [7]),
        ("sentinel_input", "`x` is -999", [52]),
    ],
)
def test_cases_that_are_noted(name, words, lines):
    assert named(*(note for note in case(name).notes if words in note)) == set(lines)


def test_a_lone_dot_is_a_gap():
    table, found = pd.read_csv(CASES / "dots_for_gaps.csv", na_values="."), case("dots_for_gaps")
    assert_same(found.measured, table[["cp", "cm"]])
    assert_same(found.jumps[:, 0], table.AMT.fillna(0))


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(4))
def test_each_line_of_a_mistyped_file_is_read_rightly_or_named(saved, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(60):
        separator, headers = rng.choice(",;\t"), rng.sample(["id", "day", "temp", "count", "note"], 5)
        cells = [
            {"id": f"s{d}", "day": d, "temp": 20, "count": c, "note": rng.choice(["ok", ""])}
            for d, c in zip(DAY, COUNT, strict=True)
        ]
        table = [[str(row[header]) for header in headers] for row in cells]
        mistyped = rng.sample(range(14), rng.randint(1, 3))
        for row in (table[index] for index in mistyped):
            match rng.randrange(5):
                case 0:
                    row[headers.index("note")] = rng.choice(['"', '"so', '5"', '"a\nb"'])
                case 1:
                    del row[rng.randrange(5)]
                case 2:
                    row.insert(rng.randrange(5), rng.choice(["", "1"]))
                case 3:
                    row[0] = f"# {row[0]}"
                case 4:
                    row[-1] += rng.choice(["\n", "\n# checked"])
        lines, truth = ["A title"] * rng.randrange(2) + [separator.join(headers)], {}
        header = len(lines)
        for row, day, count in zip(table, DAY, COUNT, strict=True):
            truth[len(lines) + 1] = (day, count)
            lines += separator.join(row).split("\n")
        lines += [separator.join(["Mean", *"1234"])] * rng.randrange(2)
        try:
            found = read(saved(lines))
        except StudyError as error:
            assert named(str(error)), lines
            outcomes.add("refused")
            continue
        values = zip(found.time + found.origin, found.measured[:, 0], strict=True)
        got = {named(found.where(row)).pop(): pair for row, pair in enumerate(values)}
        assert got.items() <= truth.items(), lines
        filled = {number for number, line in enumerate(lines, 1) if line.strip()}
        assert filled <= {header, *got, *named(*found.notes)}, lines
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("pattern", "given", "step"),
    [
        *((pattern, False, "47min") for pattern in ("%H:%M", "%H:%M:%S", "%I:%M:%S", "%I:%M %p")),
        *((pattern, True, "47min") for pattern in ("%H:%M", "%I:%M", "%I:%M %p", "%d %H:%M")),
        ("%M:%S", True, "2min"),
        ("%d-%b", True, "9D"),
        ("%j", True, "9D"),
        ("%d/%m/%y", True, "1500D"),
        ("%Y%m%d", False, "9D"),
        ("%Y%m%d%H%M", False, "47min"),
    ],
)
def test_times_keep_their_spacing_or_are_refused(pattern, given, step):
    rng, read_any = np.random.default_rng(0), False
    for _ in range(12):
        start = pd.Timestamp("1945-01-01") + pd.Timedelta(minutes=int(rng.integers(40 * 525_600)))
        moments = pd.date_range(start.floor("D" if step[-1] == "D" else "min"), periods=14, freq=step)
        keys = {"date_format": pattern} if given else {}
        try:
            found = read(FRAME.assign(day=moments.strftime(pattern)), **keys)
        except StudyError as error:
            assert re.search(r"row \d+: the time goes back", str(error))
            continue
        hours = (moments - moments[0]) / pd.Timedelta(hours=1)
        assert_same(found.measured[:, 0], COUNT)
        assert found.time == pytest.approx(
            hours, abs=24 * any("February" in note for note in found.notes) + 1e-9
        )
        read_any = True
    assert read_any


def test_a_dated_clock_of_twelve_hours_is_refused():
    days = pd.date_range("2024-03-15 09:00", periods=14, freq="h").strftime("%Y-%m-%d %I:%M")
    with pytest.raises(StudyError, match=r"row 5: .*noon"):
        read(FRAME.assign(day=days))


def test_a_time_in_digits_gets_its_leading_zeros_back():
    found = read({"day": [30, 100, 130, 1200], "count": COUNT[:4]}, date_format="%H%M")
    assert_same(found.time, [0, 0.5, 1, 11.5])


def test_sorting_is_noted():
    assert named(*read(FRAME.assign(day=(DAY + 20) % 24)).notes) == {5}
    clock = read(FRAME.assign(day=[f"{day}:00:00" for day in DAY])[::-1])
    assert_same(clock.measured[:, 0], COUNT)
    assert named(*clock.notes) == set(range(2, 15))
    assert not read(FRAME.assign(run=DAY % 2, day=DAY // 2), series="run").notes


def test_minutes_and_seconds_are_not_taken_for_hours():
    frame = FRAME.assign(day=[f"{day:02}:30" for day in DAY])
    with pytest.raises(StudyError, match='date_format = "%M:%S"'):
        read(frame, time_unit="s")
    fitted = study(frame, time_unit="min", date_format="%M:%S")
    system, found = load(fitted)
    assert_same(found.time, DAY)
    with pytest.raises(StudyError, match="row 3: the time goes back"):
        load_new(fitted, system, {"day": ["58:00", "59:00", "00:00"]})


FOOTERS = {
    "sum": [["", DAY.sum(), COUNT.sum()]],
    "rounded mean": [["", 6.5, 469.7]],
    "unknown words": [["Keskiarvo", 6.5, COUNT.mean()], ["Hajonta", DAY.std(ddof=1), COUNT.std(ddof=1)]],
    "described": [
        [word, *values]
        for word, values in zip(FRAME.describe().index, FRAME.describe().to_numpy().tolist(), strict=True)
    ],
    "range": [["Min", 0, 58.161], ["Max", 13, 1500]],
    "no time": [["", None, COUNT.sum()]],
}


@pytest.mark.parametrize("footer", FOOTERS)
def test_footers_are_skipped_in_every_kind_of_table(tmp_path, footer):
    body = [[f"s{day}", day, count] for day, count in zip(DAY, COUNT, strict=True)]
    frame = pd.DataFrame(body + FOOTERS[footer], columns=["id", "day", "count"])
    frame.to_csv(tmp_path / "d.csv", index=False, sep=";", decimal=",")
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    for source, first in ((frame, 15), (tmp_path / "d.csv", 16), (tmp_path / "d.xlsx", 16)):
        fitted = study(source)
        system, training = load(fitted)
        for found in (training, load_new(fitted, system, source)):
            assert_same(found.measured[:, 0], COUNT)
            assert named(*found.notes) == set(range(first, first + len(FOOTERS[footer])))


def test_rows_that_only_resemble_a_footer_are_read(saved):
    people = FRAME.assign(who=[*"abcdefghi", "SD", *"jklm"], note=[""] * 13 + ["max"])[
        ["who", "day", "count", "note"]
    ]
    doubling = pd.DataFrame({"day": [0, 5, 10, 15, 30], "count": [1, 1, 2, 4, 8]})
    for frame in (people, doubling):
        found = read(frame)
        assert_same(found.measured[:, 0], frame["count"])
        assert not found.notes
    apart = read(saved(["day,count", *rows("{d},{c}"), "", "14,45.3"]))
    assert (len(apart.time), named(*apart.notes)) == (15, {17})


def test_a_sum_of_small_whole_numbers_is_a_footer():
    fitted = study({"day": [0, 1, 2, 3, 4, 10], "count": [9, 7, 5, 4, 2, 27]})
    system, found = load(fitted)
    assert (len(found.time), named(*found.notes)) == (5, {6})
    assert len(load_new(fitted, system, {"day": [0, 1, 2, 3, 4, 10]}).time) == 6


def test_subtotals_are_refused(saved):
    block = [*rows("a,{d},{c}"), "Mean,6.5,469.746"]
    with pytest.raises(StudyError, match="line 16: this row, `Mean`, sums up"):
        read(saved(["id,day,count", *block, *block]))


def test_a_row_may_end_before_its_remarks(saved):
    lines = ["day,count,note", *rows("{d},{c}")]
    lines[3] += ",checked"
    assert_same(read(saved(lines)).measured[:, 0], COUNT)
    lines[1] = "0,1,500"
    with pytest.raises(StudyError, match="may have slipped"):
        read(saved(lines))


def test_a_sheet_names_what_it_skips(tmp_path):
    book = openpyxl.Workbook()
    for row in (["A title"], [], ["day", "count"], ["h", "1/ml"], *FRAME.to_numpy().tolist()):
        book.active.append(row)
    book.create_sheet("Empty").append(["day", "count"])
    book.save(file := tmp_path / "book.xlsx")
    notes = read(file, sheet="*").notes
    assert named(*notes) == {1, 4}
    assert "sheet Empty: skipped" in notes[-1]
    FRAME.to_excel(file, header=False, index=False)
    with pytest.raises(StudyError, match=r"row 1: .* header"):
        read(file, time=1, columns={"count": 2})


def test_a_blank_line_that_is_no_step_is_noted(saved):
    assert named(*read(saved(["count,x", "8,1", "", "4,1", "3,1", "1,1"]), step=1).notes) == {3}


@pytest.mark.parametrize("dtype", [float, int])
def test_a_masked_value_is_missing(dtype):
    count = np.ma.masked_array(COUNT.astype(dtype), DAY == 3)
    expected = np.where(DAY == 3, np.nan, COUNT.astype(dtype))
    assert_same(read({"day": DAY, "count": count}).measured[:, 0], expected)
    assert_same(read({"day": DAY, "count": [count, count]}).measured[:, 0], np.tile(expected, 2))
    with pytest.raises(StudyError, match="row 4: the time is missing"):
        read({"day": np.ma.masked_array(DAY.astype("M8[D]"), DAY == 3), "count": COUNT})


def test_copies_are_noted_and_replicates_are_not():
    def copies(frame, **keys):
        return named(*(note.partition(":")[0] for note in read(frame, **keys).notes if "last digit" in note))

    assert copies(pd.concat([FRAME[:10], FRAME[4:]])) == set(range(11, 17))
    assert copies(pd.concat([FRAME.assign(run=1), FRAME.assign(run=2)]), series="run") == set(range(15, 29))
    rng = np.random.default_rng(0)
    for noise, digits in [(3, 3), (0.3, 0), (0.05, 1)] * 5:
        replicates = [
            FRAME.assign(count=(COUNT / 20 + rng.normal(0, noise, 14)).round(digits)) for _ in "abc"
        ]
        assert not copies(pd.concat(replicates))
