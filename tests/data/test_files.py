"""One decay, saved in many ways."""

import contextlib
import datetime
import random
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from greyscape.data.describe import describe
from greyscape.data.load import load
from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.study import Study

INPUTS = Path(__file__).parent / "inputs"
DAY = np.arange(14)
COUNT = (1500 * np.exp(-0.25 * DAY)).round(3)
FRAME = pd.DataFrame({"day": DAY, "count": COUNT})


def read(file, **keys):
    return load(Study.read(INPUTS / "decay.toml", {"file": file, "time_unit": "d", **keys}))[1]


def assert_decay(dataset, days=14):
    assert dataset.time == pytest.approx(DAY[:days])
    assert dataset.measured[:, 0] == pytest.approx(COUNT[:days])


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return tmp_path / "data.csv"

    return save


def lines(pattern, end="\n"):
    return "".join(pattern.format(d=day, c=count) + end for day, count in zip(DAY, COUNT, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        *("clean.csv", "semicolon_comma.csv", "unicode_text.txt", "title_units.csv", "thousands.csv"),
        *("newest_first.csv", "epoch.csv", "dates_day_first.csv"),
    ],
)
def test_saved_forms(name):
    assert_decay(read(name))


def test_gaps_are_counted():
    dataset = read("gaps.csv")
    assert np.flatnonzero(np.isnan(dataset.measured)).tolist() == [3, 7, 9]
    assert "3 measurements of `count` are missing" in dataset.notes[0]


@pytest.mark.parametrize(
    ("name", "message", "remedy"),
    [
        ("dates_ambiguous.csv", "either way round.*\n.*`date_format`", {"date_format": "%d/%m/%Y"}),
        (
            "two_runs.csv",
            'line 16: .* starts over .*\n.*series = "run"',
            {"series": "run", "where": "run == 'A'"},
        ),
        ("same_header_twice.csv", "two columns are called `count`.*\n.*count = 2", {"columns": {"count": 2}}),
        ("claen.csv", "Did you mean `clean.csv`", None),
    ],
)
def test_doubtful_files_are_refused_with_a_remedy_that_works(name, message, remedy):
    with pytest.raises(StudyError, match=message):
        read(name)
    if remedy:
        assert_decay(read(name, **remedy), days=12 if "ambiguous" in name else 14)


FORMS = {
    "old Mac": "day,count\r" + lines("{d},{c}", "\r"),
    "blank lines": "\n\nday,count\n\n" + lines("{d},{c}", "\r\r\n\n") + ",\n",
    "bars": "day | count\n" + lines("{d} | {c}"),
    "aligned": "  day     count\n" + lines("  {d:3}  {c:10}  "),
    "numpy": "# day count\n" + lines("{d:.18e} {c:.18e}"),
    "comments": "# day and count, by hand\nday,count\n" + lines("{d},{c}\n# checked, twice, today"),
    "totals": "id,day,count\n" + lines("a,{d},{c}") + "Total,91,6576\nMean:,6.5,470\n",
    "excel hint": "sep=;\nday;count\n" + lines("{d};{c}"),
    "metadata": "day,Monday\noperator,Ann\n\nday,count,note\n" + lines('{d},{c},"a, b\nc"'),
    "trailing commas": "day,count\n" + lines("{d},{c},,"),
    "unnamed index": ",day,count\n" + lines("#{d},{d},{c}"),
    "quoted": '"day";"count"\n' + lines('"{d}";"{c}"'),
    "quoted decimal commas": "day,count\n" + lines('{d},"{c}"').replace(".", ","),
    "dots between thousands": "day;count\n" + lines("{d};{c:,.3f}").translate(str.maketrans(".,", ",.")),
    "spaces between thousands": "day\tcount\n" + lines("{d}\t{c:,}").replace(",", "\u202f"),
    "units in brackets": "day,count\n[d],(10^3/ml)\n" + lines("{d},{c}"),
    "clock": "day,count\n" + "".join(f"{24 * d}:00:00,{c}\n" for d, c in zip(DAY, COUNT, strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_text(saved, form):
    assert_decay(read(saved(FORMS[form])))


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d.%m.%Y", "%m/%d/%y", "%m/%d/%Y %I:%M %p"),
        *("%d-%b-%Y", "%B %d, %Y", "%d/%m/%Y %H:%M:%S.%f"),
    ],
)
def test_dates(saved, pattern):
    days = pd.date_range("2024-02-20 15:00", periods=14).strftime(pattern)
    dataset = read(saved(FRAME.assign(day=days).to_csv(index=False)))
    assert_decay(dataset)
    assert dataset.stamps[0].startswith("2024-02-20T")


def test_daylight_saving_loses_no_hour(saved):
    hours = pd.date_range("2024-03-30 20:00", periods=14, freq="h", tz="Europe/Zurich")
    assert_decay(read(saved(FRAME.assign(day=hours).to_csv(index=False)), time_unit="h"))
    assert_decay(read(FRAME.assign(day=hours).set_index("day"), time_unit="h"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("day,count\n", "no rows"),
        ("day,count\n0,inf\n", "line 2: `count` is infinite"),
        ("day,count\n0,1\n\n1,1_0\n", "line 4: `1_0`"),
        ("day,count\n0,~5\n1,3\n", "line 2: `~5`"),
        ("day,count\n0,4\n1,#DIV/0!\n", "line 3: `#DIV/0!`"),
        ("day,count\n0,4\n,3\n", "line 3: the time is missing"),
        ("day,count\n0,4\n1,3,5\n2,1\n3,1\n", "line 3: `5` stands beyond"),
        ("day,count\n" + "0,4\n" * 400 + "1,3,5,6,7\n", "line 402: `5` stands beyond"),
        ('day,count\n0,4\n1,"3\n2,1\n', "line 3: a quote is never closed"),
        ("day count x\n0 4 1\n1 3\n2 1 1\n", "line 3: there are fewer than 3 cells"),
        ('day,count\n0,"1,500"\n1,"1,200"\n2,900\n', "`1,500` .* could have a decimal comma"),
        ("day;count\n0;1,5\n1;1.25\n2;1,1\n", "line 3: `1.25` .* decimal mark"),
        ("day,count\n2024-01-01T00:00Z,3\n2024-01-02T00:00,2\n", "only some dates have an offset"),
        ("day,count\n2024-01-01,3\ntoday,2\n", "line 3: `today`"),
        ("day,count\n23:59:58,3\n23:59:59,2\n00:00:00,1\n00:00:01,1\n", "line 4: .*midnight"),
        ("Day (d),count\n0,1\n", r"Did you mean `Day \(d\)`"),
        ("day,count\n0,\x1b[2J\n", r"`\\x1b\[2J`"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_faults_name_their_line(saved, text, message):
    with pytest.raises(StudyError, match=message):
        read(saved(text))


def test_whole_thousands_follow_the_other_columns(saved):
    file = saved("day;count\n0,5;1.500\n1,5;1.200\n2,5;900\n3,5;700\n")
    assert read(file).measured[:, 0].tolist() == [1500, 1200, 900, 700]


def test_columns_by_number_with_no_header(saved):
    file = saved("Some words\nmore of them\n" + lines("  {c}   {d}"))
    assert_decay(read(file, skip=2, header=False, time=2, columns={"count": 1}))


def test_with_a_step_an_empty_row_is_a_gap(saved):
    for text in ("count\n8\n\n4\n3\n2\n\n", "count,x\n8,1\n,\n4,1\n3,1\n2,1\n,\n"):
        dataset = read(saved(text), step=2)
        assert dataset.time[~np.isnan(dataset.measured[:, 0])].tolist() == [0, 4, 6, 8]


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Counted by day"])
    for title in ("B", "A"):
        sheet = book.create_sheet(title)
        for row in (["A title"], [], [None, "Day", "count"], [None, "date", "1/min"]):
            sheet.append(row)
        for day, count in zip(DAY.tolist(), COUNT.tolist(), strict=True):
            date = datetime.date(2024, 3, 1) + datetime.timedelta(day)
            sheet.append([None, date, str(count) if day == 2 else count])
    book.save(file := tmp_path / "book.xls")
    assert_decay(read(file, sheet="A"))
    assert read(file, sheet="*").labels == ("B", "A")
    with pytest.raises(StudyError, match="several sheets could hold the data: B, A"):
        read(file)
    with pytest.raises(StudyError, match="no sheet `C`"):
        read(file, sheet="C")
    for cell, message in {"C9": "sheet A, row 9: `nd`", "XFD1000000": "is too much"}.items():
        book["A"][cell] = "nd"
        book.save(file)
        with pytest.raises(StudyError, match=message):
            read(file, sheet="A")


@pytest.mark.filterwarnings("error")
def test_a_formula_error_in_a_workbook_is_text_unless_it_means_missing(tmp_path):
    cells = FRAME.astype(object)
    cells.loc[3, "count"] = "#N/A"
    cells.assign(unused="#REF!").to_excel(file := tmp_path / "book.xlsx", index=False)
    assert np.isfinite(read(file).measured).sum() == 13
    cells.loc[5, "count"] = "#DIV/0!"
    cells.to_excel(file, index=False)
    with pytest.raises(StudyError, match="row 7: `#DIV/0!`"):
        read(file)


def test_parquet_netcdf_and_arrays(tmp_path):
    FRAME.to_parquet(tmp_path / "d.parquet")
    np.savez(tmp_path / "d.npz", day=DAY, count=COUNT)
    FRAME.set_index("day").to_xarray().to_netcdf(tmp_path / "d.nc", engine="h5netcdf")
    for source in (*tmp_path.iterdir(), FRAME.convert_dtypes(), FRAME.astype(str), FRAME.to_dict("list")):
        assert_decay(read(source))


def test_several_files_are_series_in_natural_order(tmp_path):
    FRAME.to_csv(tmp_path / "run10.csv")
    FRAME[["count", "day"]].rename(columns=str.upper).to_csv(tmp_path / "run2.csv", sep=";")
    dataset = read(tmp_path / "run*.csv")
    assert dataset.labels == ("run2", "run10")
    assert dataset.measured[:, 0] == pytest.approx(np.tile(COUNT, 2))


@pytest.mark.parametrize(
    ("limit", "value"), [("ROWS", 10), ("TABLE_BYTES", 99), ("CELLS", 20), ("COLUMNS", 1)]
)
def test_limits(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(StudyError, match=rf"\b{value} (rows|bytes|cells|columns)"):
        read("clean.csv")


def test_any_damaged_file_is_read_or_refused(tmp_path):
    rng = random.Random(0)
    FRAME.to_excel(tmp_path / "d.xlsx")
    FRAME.to_parquet(tmp_path / "d.parquet")
    np.savez(tmp_path / "d.npz", day=DAY, count=COUNT)
    samples = [*sorted(tmp_path.iterdir()), *sorted(INPUTS.glob("*.[ct][sx][vt]"))]
    for _ in range(500):
        sample = rng.choice(samples)
        raw = bytearray(sample.read_bytes())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(raw) + 1)
            raw[at : at + rng.choice([0, 1, 1, 5, 200])] = rng.choices(
                b',;\t \n\r"#.-:/e09x\0\xff', k=rng.randint(0, 2)
            )
        (file := tmp_path / f"damaged{sample.suffix}").write_bytes(raw)
        with contextlib.suppress(StudyError):
            assert np.isfinite(read(file).time).all()


def test_the_description_is_plain_text(saved):
    study = Study.read(INPUTS / "decay.toml", {"file": "gaps.csv", "title": "a\x1b[2Jb"})
    text = "\n".join(describe(study, *load(study)))
    for part in (
        r"a\x1b[2Jb",
        "14 rows in 1 series",
        "measured state",
        "-k*count + net()",
        "3 measurements of",
    ):
        assert part in text
