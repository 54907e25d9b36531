"""The same table, saved in many ways, reads the same."""

import gzip
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trainer.base.errors import InputError
from trainer.data import limits
from trainer.data.describe import describe
from trainer.data.source import Source
from trainer.data.table import read_table

HEADER = "day,Région,T (°C),count\n"
BODY = "2021-03-13,Île-de-France,1.5,1200\n2021-03-14,Corse,-2.25,7\n2021-03-15,Corse,,30\n"
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [
    ["day", "Région", "T (°C)", "count"],
    [date(2021, 3, 13), "Île-de-France", 1.5, 1200],
    [date(2021, 3, 14), "Corse", -2.25, 7],
    [date(2021, 3, 15), "Corse", None, 30],
]
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "commas in numbers, titles and remarks": f"Weather, daily\nBy us, 2021\n{GERMAN}Source: us, again\n",
    "spaces after commas": CLEAN.replace(",", ", ").replace("Corse", '"Corse"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": GERMAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "mac roman": CLEAN.replace("\n", "\r").encode("mac-roman"),
    "titles": "Weather, daily\n\nExported,2021-04-01\n" + CLEAN,
    "padded titles": "Weather,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": "\n" + CLEAN.replace("7\n", "7\n\n,,,\n  \n") + "\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": HEADER + BODY.replace("\n", ",\n"),
    "units": HEADER + ",,°C,pieces\n" + BODY,
    "total": CLEAN + "Total,,-0.75,1237\n",
    "comment": CLEAN.replace("7\n", "7\n# sensor changed\n"),
    "header again": CLEAN.replace("7\n", "7\n" + HEADER),
    "other letter case": CLEAN.replace("Région", " RÉGION "),
    "accents apart": CLEAN.replace("é", "e\u0301"),
}


def assert_same(table):
    assert (len(table), len(table.names)) == (3, 4)
    assert table.times(["day"]).tolist() == [datetime(2021, 3, day) for day in (13, 14, 15)]
    labels, codes = table["région"].labels()
    assert [labels[code] for code in codes] == ["Île-de-France", "Corse", "Corse"]
    np.testing.assert_array_equal(table["t (°c)"].numbers(), [1.5, -2.25, np.nan])
    np.testing.assert_array_equal(table["COUNT"].numbers(), [1200, 7, 30])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_text_files(table, form):
    assert_same(table(SAVED[form]))


@pytest.mark.parametrize("name", ["a.CSV.GZ", "it's [1] *?; drop--.csv.gz", "данные.tsv.gz"])
def test_gzip_and_odd_file_names(table, name):
    assert_same(table(gzip.compress(GERMAN.encode("cp1252")), name))


def test_workbook_with_titles_and_a_sheet_of_remarks(tmp_path):
    shifted = [["Weather"], [], *([None, *row] for row in ROWS)]
    assert_same(read_table(workbook(tmp_path / "a.xlsx", about=[["Read me"], ["Hello"]], rows=shifted)))


def test_workbook_with_two_tables_asks_which(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[["a", "b"], [1, 2]], new=ROWS)
    with pytest.raises(InputError, match=r"old, new.*--sheet"):
        read_table(path)
    assert_same(read_table(Source(path=path, sheet="NEW")))


def test_workbook_cells_of_mixed_types(tmp_path):
    rows = [["day", "at", "a", "b"], [date(2021, 3, 4), time(18, 30), 1.234, "1,5"], ["2021-03-05", "7:00", "NA", 2]]
    table = read_table(workbook(tmp_path / "a.xlsx", rows=rows))
    assert table.times(["day", "at"]).tolist() == [datetime(2021, 3, 4, 18, 30), datetime(2021, 3, 5, 7)]
    assert table["a"].numbers()[0] == 1.234
    assert table["b"].numbers().tolist() == [1.5, 2]


def test_parquet(tmp_path):
    pq.write_table(pa.table({name: cells for name, *cells in zip(*ROWS, strict=True)}), tmp_path / "a[1].parquet")
    assert_same(read_table(tmp_path / "a[1].parquet"))


def test_parquet_types(tmp_path):
    columns = {
        "at": pa.array([datetime(2021, 3, 4, 12), None], pa.timestamp("ns", "+08:00")),
        "price": [Decimal("1.234"), None],
        "flag": [True, None],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "nothing": [None, None],
        "small": pa.array([1.5, float("nan")], pa.float32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1)
    found = describe(read_table(tmp_path / "a.parquet"))["columns"]
    assert [column["kind"] for column in found] == ["time", "number", "text", "text", "empty", "number"]
    assert [column["missing"] for column in found] == [1, 1, 1, 1, 2, 1]
    assert (found[0]["min"], found[1]["mean"]) == ("2021-03-04T20:00:00", 1.234)


def test_utf8_is_never_taken_for_cp1252(table):
    assert table("température\tx\n\u22124.4\t3\n")["température"].numbers()[0] == -4.4


def test_one_cp1252_letter_at_the_end_of_a_long_file(table):
    found = table(("town;n\n" + "Bern;1\n" * 200_000 + "Zürich;2\n").encode("cp1252"))
    assert found["town"].labels()[0][-1] == "Zürich"
    assert "--encoding" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Город;n\n\u041c\u0438\u043d\u0441\u043a;1\n", "cp1251"), ("城市;n\n北京;1\n", "gbk")]
)
def test_other_encodings_must_be_named(table, text, encoding):
    assert "--encoding" in table(text.encode(encoding)).notes[0]
    assert table(text.encode(encoding), encoding=encoding).names[0] == text.partition(";")[0]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32"])
def test_utf16_without_a_bom_and_utf32_must_be_named(table, encoding):
    with pytest.raises(InputError, match="--encoding"):
        table(CLEAN.encode(encoding))
    assert_same(table(CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize("word", ["Köln", "Málaga", "Straße", "São Paulo", "Tromsø", "it\u2019s", "5 €", "m²"])
def test_a_short_cp1252_file_is_not_taken_for_another_encoding(table, word):
    assert table(f"name;n\n{word};1\n".encode("cp1252"))["name"].labels()[0] == [word]


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("n,tags\n1,a;b\n2,c;d\n3,e;f\n", ["n", "tags"], 3),
        ("T, in;T, out\n1,5;2,5\n3,5;4,5\n", ["T, in", "T, out"], 2),
        (",a,b\n0,1.5,2\n1,2.5,3\n", ["column 1", "a", "b"], 2),
        ("0,1,2\n5,3,1\n", ["0", "1", "2"], 1),
        ("a b\n1 2\n3 4\n", ["a", "b"], 2),
        ("x\n1\n2\n", ["x"], 2),
        ("time\n2021-03-04 10:00\n", ["time"], 1),
        ("a,b\nred,green\nblue,pink\n", ["a", "b"], 2),
        ("Station:,Oslo\nday,rain\n1,2\n3,4\n", ["day", "rain"], 2),
        ('a,b\n"two\nlines",1\nc,2\n', ["a", "b"], 2),
        ("land,a,b\nPeru,1,2\nMali,1,2\nSouth Sudan,,\n", ["land", "a", "b"], 3),
        ('"a""; drop table t; --",b\n1,2\n', ['a"; drop table t; --', "b"], 1),
    ],
)
def test_layouts(table, content, names, rows):
    found = table(content)
    assert (found.names, len(found)) == (names, rows)


def test_a_title_that_looks_like_a_header_is_noted(table):
    content = "Weather, daily\nday,rain\n1,2\n3,4\n"
    assert "--header-row 2" in table(content).notes[0]
    assert table(content, header_row=2).names == ["day", "rain"]


def test_short_rows_keep_their_places_and_are_noted(table):
    found = table("title\na,b,c\n1,2,3\n4,5\n\n6,7,8\n9,10\n")
    assert found["b"].numbers().tolist() == [2, 5, 7, 10]
    assert found.rows.tolist() == [3, 4, 6, 7]
    assert found.notes == ["2 rows end early, and lack their last cells (the first is row 4)"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("land,2020\nPeru,NA\nMali,3\nChad,4\n", "a.csv", "--header-row"),
        ("a,b\n", "a.csv", "no rows"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "a.csv", "--header-row"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "a.csv", "row 4: 3 cells under 2 names"),
        ('a,b\n1,x\n2,"open\n3,y\n4,z\n', "a.csv", "line 3: a quoted cell is not closed"),
        (b"\x89PNG\0\0\0\x01\x02" * 9, "a.csv", "save it as CSV"),
        ('[{"a": 1, "b": 2}]', "a.json", "save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "a.csv.gz", "is whole"),
        (CLEAN, "a.xlsx", "matches its format"),
        (CLEAN, "a.parquet", "matches its format"),
    ],
)
def test_refusals(table, content, name, message):
    with pytest.raises(InputError, match=message):
        table(content, name)


def test_names_that_clash_or_lack(table):
    found = table("a,A,heat_kwh\n1,5,3\n")
    with pytest.raises(InputError, match="2 columns named 'a'"):
        found["a"]
    with pytest.raises(InputError, match="is it 'heat_kwh'"):
        found["heat kWh"]


def test_where(table):
    assert table(CLEAN, where={"région": "CORSE"})["count"].numbers().tolist() == [7, 30]
    with pytest.raises(InputError, match="no row"):
        table(CLEAN, where={"région": "Mars"})


def test_bombs(tmp_path, table, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**20)
    with pytest.raises(InputError, match="times its size"):
        table(gzip.compress(b"a,b\n" + b"1,2\n" * 2**20), "a.csv.gz")
    with pytest.raises(InputError, match="times its size"):
        table(",".join(f"c{n}" for n in range(2000)) + "\n" * 9000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 2**22)
    pq.write_table(pa.table({"a": np.zeros(2**21, np.int8)}), tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(InputError, match="times its size"):
            read_table(tmp_path / name)


def test_a_stray_cell_in_a_sheets_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD9000"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        read_table(tmp_path / "a.xlsx")


def test_a_long_shared_text_in_many_cells(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 2**20}</t></si></sst>")
        row = '<row><c t="s"><v>0</v></c></row>'
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{row * 9000}</sheetData></worksheet>")
    with pytest.raises(InputError, match="GiB of text"):
        read_table(tmp_path / "a.xlsx")


def test_a_workbook_with_broken_xml(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<worksheet><row>")
    with pytest.raises(InputError, match="is whole"):
        read_table(tmp_path / "a.xlsx")


def test_too_many_columns(table):
    with pytest.raises(InputError, match="limit is 10,000"):
        table(",".join(f"c{n}" for n in range(10_001)) + "\n" + "1," * 10_000 + "1\n")


@pytest.mark.parametrize(
    ("name", "rows", "kinds"),
    [
        ("AirQualityUCI.csv", 9357, ["time", "clock"] + ["number"] * 13),
        ("temperature-quotidienne-regionale.csv", 47_840, ["text", "time", "number", "text"] + ["number"] * 3),
        ("API_SP.POP.TOTL_DS2_en_csv_v2.csv", 264, ["text"] * 4 + ["number"] * 57 + ["empty"]),
        ("110-tavg-all-12-1895-2020.csv", 1507, ["number"] * 3),
    ],
)
def test_files_as_their_publishers_saved_them(shared_data, name, rows, kinds):
    report = describe(read_table(shared_data / "as_saved" / name))
    assert (report["rows"], [column["kind"] for column in report["columns"]]) == (rows, kinds)


def test_a_marker_is_suggested_and_never_assumed(shared_data):
    path = shared_data / "as_saved/AirQualityUCI.csv"
    assert "--missing -200" in describe(read_table(path))["notes"][0]
    table = read_table(Source(path=path, missing=[-200]))
    assert sum(column["missing"] for column in describe(table)["columns"]) == 16_701
    assert set(np.diff(table.times(["Date", "Time"])).astype(int)) == {3600}
