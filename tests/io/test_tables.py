"""A table as people save it reads like a clean one, or is refused with the cause."""

import csv
import datetime
import decimal
import gzip
import io
import os
import threading

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmlp
from xpmlp.io.spelling import BLANKS
from xpmlp.io.tables import Form, Table, Wanted, table

CLEAN = """\
town,area,price,sold,code
Zürich,71.5,1250,2024-01-31,007
Köln,,980,2024-02-01,012
São Paulo,-3.25,15400,2023-12-25,007
,120.0,2300,,100
"""
EXPECTED = pd.DataFrame(
    {
        "town": ["Zürich", "Köln", "São Paulo", None],
        "area": [71.5, np.nan, -3.25, 120],
        "price": [1250, 980, 15400, 2300],
        "sold": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-25", None]),
        "code": ["007", "012", "007", "100"],
    }
)
GERMAN = """\
town;area;price;sold;code
Zürich;71,5;1.250;31.01.2024;007
Köln;;980;01.02.2024;012
São Paulo;-3,25;15.400;25.12.2023;007
;120,0;2.300;;100
"""
AMERICAN = """\
town,area,price,sold,code
Zürich,71.5,"$1,250",1/31/2024,007
Köln,#DIV/0!,$980,2/1/2024,012
São Paulo,(3.25),"$15,400",12/25/2023,007
N/A,120.0,"$2,300",-,100
"""
FORMS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars": CLEAN.replace(",", "|").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "German": GERMAN.encode("cp1252"),
    "Excel's hint": f"sep=;\n{GERMAN}".encode(),
    "American": AMERICAN.encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "padded with NUL": CLEAN.replace("Köln", "Köln\0").encode(),
    "separate accents": CLEAN.replace("ü", "u\u0308").encode(),
    "question marks": CLEAN.replace(",,", ",?,").replace("\n,", "\nNA,").encode(),
    "title": f"Homes, by town\n\n{CLEAN}".encode(),
    "padded titles": f"Homes,,,,\nExported:,2024-03-01,,,\n,,,,\n{CLEAN}".encode(),
    "empty rows": (CLEAN.replace("\nKöln", "\n\n,,,,\n  \nKöln") + ",,,,\n\n").encode(),
    "delimiters at the ends": CLEAN.replace("\n", ",\n").encode(),
    "a margin": "".join(f",{line}\n" for line in CLEAN.splitlines()).encode(),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def same(frame, expected=EXPECTED):
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False)


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    book.save(content)
    return content.getvalue()


def numbered(n, last):
    return "a,b\n" + "".join(f"{i}.5,{i}\n" for i in range(n)) + last


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(form, file):
    same(xpmlp.read_table(file(FORMS[form])))


@pytest.mark.parametrize("form", FORMS)
def test_chunks_hold_what_the_whole_does(form, file):
    wanted = map(Wanted, EXPECTED, ["text", "number", "number", "date", "text"])
    [(frame, _)] = Table(file(FORMS[form]), Form()).chunks(list(wanted))
    same(frame.reset_index(drop=True))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_and_workbooks_are_known_by_their_content(pack, file):
    same(xpmlp.read_table(file(pack(EXPECTED.to_parquet()))))
    rows = [["Homes"], [], list(EXPECTED), *EXPECTED.itertuples(index=False)]
    same(xpmlp.read_table(file(pack(workbook(Cover=[["About"]], Homes=rows)))))


def test_parquet_keeps_its_types(file):
    columns = {"zip": ["1", "2"], "cost": [decimal.Decimal("1.5"), None], "new": [True, None]}
    columns["day"] = [datetime.date(2024, 1, 2)] * 2
    pq.write_table(pa.table(columns), path := file(""))
    expected = {"zip": ["1", "2"], "cost": [1.5, np.nan], "new": ["True", None]}
    same(xpmlp.read_table(path), pd.DataFrame(expected | {"day": pd.Timestamp("2024-01-02")}))


def test_a_sheets_numbers_are_not_misread_beside_decimal_commas_typed_as_text(file):
    path = file(workbook(One=[["a", "b"], [1.234, "1,5"], [2.345, "2,5"]]))
    for mark in None, ",":
        assert xpmlp.read_table(path, decimal=mark).to_numpy().tolist() == [
            [1.234, 1.5],
            [2.345, 2.5],
        ]


def test_of_several_sheets_one_must_be_named(file):
    path = file(workbook(Old=[["a", "b"], [1, 2]], New=[["a", "b"], [3, 4]]))
    with pytest.raises(ValueError, match=r"sheet=NAME.*'Old', 'New'"):
        xpmlp.read_table(path)
    assert xpmlp.read_table(path, sheet="New")["a"].tolist() == [3]


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Москва", "Казань"]),
        ("cp1250", ["Plzeň", "Přerov"]),
        ("cp932", ["東京", "大阪"]),
    ],
)
def test_other_windows_code_pages_are_known(encoding, towns, file):
    text = "town,n\n" + "".join(f"{town},1\n" for town in towns * 5)
    assert xpmlp.read_table(file(text.encode(encoding)))["town"].tolist() == towns * 5


def test_an_accent_far_down_a_file_decides_its_encoding(file):
    text = "town,n\n" + "Leeds,1\n" * 30_000 + "Zürich,2\n"
    assert xpmlp.read_table(file(text.encode("cp1252")))["town"].iloc[-1] == "Zürich"


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("1,2\n3,4\n", ["column 0", "column 1"], 2),
        ("a,x\nb,x\na,y\n", ["column 0", "column 1"], 3),
        ("size,colour\nbig,red\nbig,red\nbig,blue\nsmall,red\n", ["size", "colour"], 4),
        ("0,1,2,3\n.5,.1,.2,1\n", ["0", "1", "2", "3"], 1),
        ("2019,2020,price\n1,2,3\n", ["2019", "2020", "price"], 1),
        ("?,none,3\n1,2,3\n4,5,6\n", ["column 0", "column 1", "column 2"], 3),
        ("1,2,,,\n1,2,3,4,5\n1,2,3,4,5\n", [f"column {i}" for i in range(5)], 3),
        ("1,,\n1,2,3\n1,2,3\n", ["column 0", "column 1", "column 2"], 3),
        ("|a remark\n1, x\n2, x\n", ["column 0", "column 1"], 2),
        ('a," two\n lines ",a,\n1,2,3,4\n', ["a", "two lines", "a (2)", "column 3"], 1),
    ],
)
def test_a_header_is_told_from_a_row(text, names, n_rows, file):
    frame = xpmlp.read_table(file(text))
    assert (list(frame), len(frame)) == (names, n_rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["1\u202f234,5", "\u22122,5 €"], [1234.5, -2.5]),
        (["1'234.5", "7.5-"], [1234.5, -7.5]),
        (["true", "FALSE"], ["True", "False"]),
        (["+", "-", "none"], ["+", "-", "none"]),
        (["2", "3", "more"], ["2", "3", "more"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["3 Feb 2024", "Mar 4, 2024"], pd.to_datetime(["2024-02-03", "2024-03-04"])),
        (["2024-02-03T12:00+02:00"], pd.to_datetime(["2024-02-03 10:00"])),
    ],
)
def test_cells_are_read_for_what_they_mean(cells, expected, file):
    frame = xpmlp.read_table(file("n\tcell\n" + "".join(f"1\t{cell}\n" for cell in cells)))
    assert frame["cell"].tolist() == list(expected)


@pytest.mark.parametrize(
    ("text", "cause", "option", "last"),
    [
        ("a;b\n1;1,234\n", "'1,234'.*decimal=", {"decimal": ","}, 1.234),
        ("a;b\n1;1.234\n", "'1.234'.*decimal=", {"decimal": ","}, 1234),
        ("a,b\n1,01/02/2024\n", "day_first=", {"day_first": True}, pd.Timestamp("2024-02-01")),
        ("a,b\n1,13/02/2024\n2,02/13/2024\n", "one way", {"text": ["b"]}, "02/13/2024"),
        ("ann,red\nbob,blue\n", "header=", {"header": False}, "blue"),
        ("1,2\n1,2,3\n4,5,6\n", "line 1 has 2 cells.*skip_rows=1", {"skip_rows": 1}, 6),
        (numbered(20, "1,lost\n2,7"), "row 21 of column 'b'.*missing=", {"missing": "lost"}, 7),
        (numbered(20, "").replace("\n", " kg\n"), "'kg'.*text=", {"text": [-1]}, "19 kg"),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(text, cause, option, last, file):
    with pytest.raises(ValueError, match=cause):
        xpmlp.read_table(file(text))
    assert xpmlp.read_table(file(text), **option).iloc[-1, -1] == last


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "a header, but no rows"),
        (numbered(5, "1,2,3\n"), "line 7 has 3 cells"),
        (numbered(12_000, "1,2,3\n"), "line 12002 has 3 cells"),
        ("Title\n" + numbered(12_000, "1,2,3\n"), "line 12003 has 3 cells"),
        (numbered(12_000, '1,"2\n'), "quote on line 12002"),
        (numbered(300_000, "1,x\n"), "row 300001 of column 'b' holds 'x'"),
        (gzip.compress(numbered(500, "").encode())[:-40], "cut short"),
        (bytes(range(256)) * 9, "not a table"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (b"PAR1 and no more", "Parquet"),
        ("1," * 60_000, "limit is 50,000"),
    ],
    ids=lambda value: repr(value[-12:]),
)
def test_a_damaged_file_is_refused_with_the_cause(content, cause, file):
    with pytest.raises(ValueError, match=f"table cannot be read: .*{cause}"):
        xpmlp.read_table(file(content))


def test_codes_keep_their_zeros_through_a_long_stretch_of_digits(file):
    text = "code,n\nA1,1\n" + "007,1\n" * 600_000
    assert set(xpmlp.read_table(file(text))["code"]) == {"A1", "007"}


def test_a_long_column_of_names_is_tidied_too(file):
    text = "n,name\n" + "".join(f"1,user {i}\n" for i in range(1500)) + "2,Zoe\u0308 \n3,? \n"
    assert xpmlp.read_table(file(text))["name"].fillna("none").tolist()[-2:] == ["Zoë", "none"]


def test_a_row_of_totals_is_left_out_aloud(file):
    with pytest.warns(UserWarning, match="'Total'"):
        same(xpmlp.read_table(file(CLEAN + "Total,188.25,19930,,\n")))


NOTES = [
    "Source: land registry",
    "Source: land registry, 2024",
    "* Estimated,,,,",
    "Total,188.25,19930,,\nAverage,62.75,4982.5,,",
    "Total,188.25,19930,,\n\nNote: rounded\n© 2024 The Registry",
]


@pytest.mark.parametrize("notes", NOTES)
def test_notes_under_a_table_are_left_out_aloud(notes, file):
    with pytest.warns(UserWarning, match="left out"):
        same(xpmlp.read_table(file(f"{CLEAN}{notes}\n")))


@pytest.mark.parametrize(("above", "last"), [("Ayr", "Newcastle upon Tyne"), ("* a", "* b")])
def test_a_last_row_with_one_value_is_no_note(above, last, file):
    frame = xpmlp.read_table(file(f"town,area\n{above},1\n{last},\n"))
    assert frame.town.tolist() == [above, last]


@pytest.mark.parametrize("n_rows", [198, 199, 200])
def test_a_footer_is_found_wherever_the_chunks_end_and_only_at_the_end(n_rows, file, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 200)
    text = "a,b\n" + "x,1\n" * 99 + "sum,1\n" + "x,1\n" * (n_rows - 100)
    text += f"Total,{n_rows}\nNote: none\n"
    with pytest.warns(UserWarning, match="'Total'|'Note: none'"):
        chunks = list(Table(file(text), Form()).chunks([Wanted("b", "number")]))
    assert [row for frame, _ in chunks for row in frame.index] == list(range(n_rows))
    assert [row for _, rows in chunks for row in rows] == list(range(n_rows + 2))


@pytest.mark.parametrize("pattern", ["name {}", "{:x}f", "{:07}"])
def test_a_long_column_of_names_is_tidied_as_a_short_one_is(pattern, file):
    names = [pattern.format(i) for i in range(1500)]
    text = "".join(f"{name},1\n" for name in [*names, "3.0", "Zoe\u0308 ", "Köln", "NA"])
    found = xpmlp.read_table(file(f"a,b\n{text}")).a.fillna("none").tolist()
    assert found == [*names, "3", "Zoë", "Köln", "none"]


def test_average_with_no_total_beside_it_is_a_value(file):
    assert len(xpmlp.read_table(file("rating,n\ngood,1\npoor,2\naverage,5\n"))) == 3


@pytest.mark.parametrize("label", ["", "Alles"])
def test_a_last_row_of_sums_is_left_out_whatever_it_is_called(label, file):
    rows = "a,b,c\n" + "x,1,0.5\n" * 10
    with pytest.warns(UserWarning, match="holds sums"):
        assert len(xpmlp.read_table(file(f"{rows}{label},10,5\n"))) == 10
    assert len(xpmlp.read_table(file(f"{rows}{label},10,4\n"))) == 11
    assert len(xpmlp.read_table(file(f"a,b\nx,1\nx,2\n{label},3\n"))) == 3


def test_a_long_row_is_refused_at_the_start_of_a_chunk_too(file, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 200)
    with pytest.raises(ValueError, match="line 12002 has 3 cells"):
        list(Table(file(numbered(12_000, "1,2,3\n4,5\n")), Form()).chunks([Wanted("b", "number")]))


def test_one_column_of_decimal_commas_is_not_taken_for_two(file):
    with pytest.raises(ValueError, match=r"line 2 has 2 cells.*delimiter="):
        Table(file("area\n1,5\n2,5\n"), Form(), expected=["area"])


def test_columns_are_found_by_position_or_by_a_name_in_any_case(file):
    found = Table(file("x,X,Sale  Price\n1,2,3\n"), Form()).find
    assert [found(c) for c in ("x", "X", " sale price", "-1", 1)] == [
        "x",
        "X",
        *["Sale Price"] * 2,
        "X",
    ]
    with pytest.raises(ValueError, match="Did you mean 'Sale Price'"):
        found("Sale Prize")


def test_chunks_are_bounded_and_a_fault_names_its_row_in_the_file(file, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 200)
    chunks = Table(file(numbered(250, "1,x\n")), Form()).chunks([Wanted("b", "number")])
    assert [next(chunks)[0]["b"].iloc[-1] for _ in range(2)] == [99, 199]
    with pytest.raises(ValueError, match="row 251 of column 'b'"):
        next(chunks)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FORMS["gzip"]], daemon=True).start()
    same(xpmlp.read_table(pipe))


@settings(max_examples=40)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e12, 1e12, allow_subnormal=False),
            st.text("abé,;\t|\"' \n", max_size=6).map("<{}>".format),
            st.integers(-(10**9), 10**9),
        ),
        min_size=3,
        max_size=12,
    ),
    delimiter=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(file, rows, delimiter, mark, encoding, quoting):
    rows, text = [(0.25, "<>", 1), *rows], io.StringIO()
    written = [(repr(x).replace(".", mark), word, n) for x, word, n in rows]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "word", "n"), *written])
    frame = xpmlp.read_table(file(text.getvalue().encode(encoding)))
    expected = pd.DataFrame(rows, columns=["x", "word", "n"])
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "shape", "n_numbers", "n_missing"),
    [
        ("adult/adult.data", (32561, 15), 6, 4262),
        ("adult/adult.test", (16281, 15), 6, 2203),
        ("california/housing.csv", (20640, 10), 9, 207),
        ("mushroom/agaricus-lepiota.data", (8124, 23), 0, 2480),
        ("optdigits/optdigits.tra", (3823, 65), 65, 0),
        ("spambase/spambase.data", (4601, 58), 58, 0),
        ("wine-quality/winequality-red.csv", (1599, 12), 12, 0),
    ],
)
def test_public_tables_load_as_they_are(name, shape, n_numbers, n_missing, data_folder):
    frame = xpmlp.read_table(data_folder / name)
    found = frame.shape, frame.select_dtypes("number").shape[1], frame.isna().sum().sum()
    assert found == (shape, n_numbers, n_missing)


@pytest.mark.parametrize("word", ["", "-", "nat", "none", *BLANKS])
def test_what_the_estimators_take_for_a_missing_date_is_one_in_a_file_too(word, tmp_path):
    (path := tmp_path / "t.csv").write_text(f"n,day\n1,2024-01-31\n2,{word.title()}\n")
    assert xpmlp.read_table(path).day.isna().tolist() == [False, True]
