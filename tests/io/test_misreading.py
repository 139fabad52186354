"""What is easily misread is read right, or refused with its cause."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmlp
from xpmlp.io.cells import read_cells
from xpmlp.io.labels import merged
from xpmlp.io.tables import Form, Table, Wanted, delimited, strings, table

ROWS = "".join(f"{i},ok\n" for i in range(12_000))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return xpmlp.read_table(path, **options)

    return read


def column(cells):
    return "n\tcell\n" + "".join(f"{i}\t{cell}\n" for i, cell in enumerate(cells))


def sheet(rows, *merges):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("n_rows", [1, 30])
@pytest.mark.parametrize(
    "word",
    ["Logroño", "Größe", "Ærø", "Forlì", "cœur", "Hafnarfjörður", "in m²", "it’s", "Nº"],  # noqa: RUF001
)
def test_western_text_is_read_right(word, n_rows, read):
    frame = read(("town;area\n" + f"{word};£7.50\n" * n_rows).encode("cp1252"))
    assert frame.iloc[-1].tolist() == [word, 7.5]
    assert read(f"town;area\n{word};71\n".encode("cp1252")).town[0] == word


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Gdańsk"),
        ("cp1252", "Forlì Cantù Mosè Nicolò Niccolò Noè Giosuè Gesù Lanròdi"),
        ("cp1250", "Gdańsk"),
        ("cp1250", "Győr Pécs"),
        ("cp1254", "İzmir Muğla"),
        ("koi8-r", "Москва Казань"),
        ("cp866", "Москва Казань"),
        ("cp850", "Köln Größe"),
        ("mac-roman", "Köln Größe"),
        ("big5", "台北 高雄"),
        ("cp1250", "Plzeň Brno"),
        ("cp1250", "Bacău"),
        ("cp1250", "Kovačić Međimurje"),
        ("cp1254", "Muğla Niğde"),
        ("cp1254", "Aydın Ürgüp Çorum"),  # noqa: RUF001
        ("cp1254", "Muğla Niğde Doğan Şile Eskişehir García"),
        ("gb18030", "揭 边 邰 斌 邓 秀华 东 聂 丁 丽丽 麦 谷 蔡 凤兰 巫 秦 温 战 柏 龙"),
        ("cp1257", "Rīga Liepāja"),
        ("cp1257", "Klaipėda"),
        ("iso8859-2", "Košice Žilina"),
        ("cp1255", "חיפה"),
    ],
)
def test_another_code_page_is_right_or_must_be_named(encoding, words, read):
    content = column(words.split()).encode(encoding)
    try:
        found = read(content).cell.tolist()
    except ValueError as error:
        found = str(error)
    assert found == words.split() or "Pass encoding=NAME" in found
    assert read(content, encoding=encoding).cell.tolist() == words.split()


@pytest.mark.parametrize(
    "words",
    [
        "Genève Nîmes Besançon rivière château août naïve Noël enquête Suède île",
        "Köln Düsseldorf Gießen Fläche ÖSTERREICH",
        "Cádiz Páez León Ñuñoa año ¿Cuál? 1ª",
        "São Guimarães população Camões Covilhã português Goiânia Ciência",
        "città Nicolò più caffè lunedì Cantù può",
        "Tromsø København Næstved Århus Malmö Jyväskylä Bjørn ingeniør Færøerne Ísafjörður",
        "20°C 5µg m³ “new” Paris–Lyon 3×4 ±2 ½ €€ Acme™",  # noqa: RUF001
    ],
)
def test_each_western_word_is_enough_alone(words, read):
    for cells in words.split(), *([word] for word in words.split()):
        assert read(column(cells).encode("cp1252")).cell.tolist() == cells


@pytest.mark.parametrize(
    ("encoding", "words", "shown"),
    [
        ("cp1250", ["Plzeň", "Brno"], "'Plzeò' in cp1252 or 'Plzeň' in cp1250"),
        ("cp1254", ["Muğla", "Niğde"], "'Muðla' in cp1252 or 'Muğla' in cp1254"),
        ("cp1250", ["Kolín", *["Brno"] * 12_000, "Plzeň"], "'Plzeò' in cp1252 or 'Plzeň' in"),
    ],
)
def test_a_doubt_of_the_code_page_shows_the_readings(encoding, words, shown, read):
    with pytest.raises(ValueError, match=f"{shown}.*encoding="):
        read(column(words).encode(encoding))


def test_the_usual_code_page_settles_a_doubt_but_overrides_no_plain_text(tmp_path):
    (path := tmp_path / "t").write_text(column(["Plzeň"]), "cp1250")
    assert Table(path, Form(), Form(encoding="cp1250")).form.encoding == "cp1250"
    with pytest.raises(ValueError, match="'Plzeň' in cp1250"):
        Table(path, Form(), Form(encoding="cp1252"))
    path.write_text(column(["Genève", "Nîmes"]), "cp1252")
    with pytest.raises(ValueError, match="'Genčve' in cp1250 or 'Genève' in cp1252"):
        Table(path, Form(), Form(encoding="cp1250"))


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("above", ["", ROWS], ids=["early", "late"])
@pytest.mark.parametrize(
    "rows", ['1,"great\n2,ok\n3,"bad\n4,ok\n', '1,"\n2,ok\n3,"\n4,ok\n', '1,"great\n2,ok\n']
)
def test_a_stray_quote_is_refused_by_its_line(rows, above, delimiter, read):
    with pytest.raises(ValueError, match=f"quote on line {above.count(chr(10)) + 2} "):
        read(f"id,note\n{above}{rows}".replace(",", delimiter))


def test_quotes_that_hide_no_row_are_text(read):
    frame = read(f'id,note\n{ROWS}1,5" nail\n2,"Flat 2\nHigh St, Ayr"\n3, "a, b"\n')
    assert frame.note.tolist()[-3:] == ['5" nail', "Flat 2\nHigh St, Ayr", "a, b"]


@pytest.mark.parametrize("above", [3, 12_000])
@pytest.mark.parametrize(
    "row", ["1,7", "1,x,7,8", "1,x,7,", "All the prices on this page include tax"]
)
@pytest.mark.parametrize("below", ["", "2,y,3\n"])
def test_a_row_of_another_length_is_refused_by_its_line(row, above, below, read):
    with pytest.raises(ValueError, match=f"line {above + 2} has {row.count(',') + 1} cell"):
        read("a,b,c\n" + "1,x,2\n" * above + f"{row}\n{below}")


@settings(max_examples=40)
@given(
    st.lists(st.text('aé," \n', max_size=5).map("<{}>".format), min_size=1, max_size=30),
    st.integers(1, 60),
    st.sampled_from(["\n", "\r\n", "\n \n"]),
)
def test_cells_are_the_same_wherever_the_blocks_end(read, words, block_bytes, ending):
    text = io.StringIO()
    csv.writer(text, lineterminator="@\n").writerows([("n", "word"), *enumerate(words)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        patch.setattr(delimited, "BLOCK_BYTES_A_COLUMN", 0)
        assert read(text.getvalue().replace("@\n", ending)).word.tolist() == words


@pytest.mark.parametrize("block_bytes", range(1, 30, 4))
def test_an_inch_mark_does_not_cut_a_later_cell_in_two(block_bytes, read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(delimited, "BLOCK_BYTES_A_COLUMN", 0)
    frame = read('id,note\n1,5" nail\n2,"Flat 2\nHigh St, Ayr"\n3,ok\n')
    assert frame.note.tolist() == ['5" nail', "Flat 2\nHigh St, Ayr", "ok"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", " b ", "NA", "", "TRUE", "3.0", "Zoe\u0308"]),
            st.sampled_from(["1.5", "-2", " 3", "NA", "?", "", "-", "$4"]),
            st.sampled_from(["2024-01-13", "NA", ""]),
        ),
        max_size=20,
    )
)
def test_a_table_in_many_chunks_reads_as_one_in_one(read, rows):
    text = "word,n,day\n" + "x,0.5,2024-02-01\n" * 2 + "".join(",".join(row) + "\n" for row in rows)
    whole = read(text, header=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", 50)
        patch.setattr(delimited, "BLOCK_BYTES_A_COLUMN", 0)
        patch.setattr(strings, "SHORTEST_CHUNK", 0)
        patch.setattr(strings, "LONGEST_PIECE", 2)
        pd.testing.assert_frame_equal(read(text, header=True), whole)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["2024-01-13 00:30:00 UTC"], {}, ["2024-01-13 00:30"]),
        (
            ["2024/1/13 12:30 AM", "2024/1/13 1:05:09 pm +0100"],
            {},
            ["2024-01-13 00:30", "2024-01-13 12:05:09"],
        ),
        (["2024-01", "2023-12"], {}, ["2024-01-01", "2023-12-01"]),
        (["Jan 2024", "03-Feb-24", "02/2024"], {}, ["2024-01-01", "2024-02-03", "2024-02-01"]),
        (["2024-Jan-13", "15FEB2024"], {}, ["2024-01-13", "2024-02-15"]),
        (["Friday, Jan. 5th, 2024", "13. 2. 2024"], {}, ["2024-01-05", "2024-02-13"]),
        (["1/31/24", "2/1/99"], {}, ["2024-01-31", "1999-02-01"]),
        (["99-01-13", "01-02-03"], {}, ["1999-01-13", "2001-02-03"]),
        (["13/01/24", "31/01/24"], {}, ["2024-01-13", "2024-01-31"]),
        (["24-01-13", "01-02-03"], {"day_first": True}, ["2013-01-24", "2003-02-01"]),
        (["11/26/2024", "01.12.2024"], {}, ["2024-11-26", "2024-12-01"]),
        (["01.12.2024"], {"day_first": False}, ["2024-01-12"]),
    ],
)
def test_dates_with_one_sensible_reading(cells, options, expected, read):
    assert read(column(cells), **options).cell.tolist() == list(map(pd.Timestamp, expected))


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["24-01-13", "24-02-01"], {}, "could start with the day or the year.*day_first="),
        (["13/01/55"], {}, "century.*four digits"),
        (["3 Feb 55"], {}, "century.*four digits"),
        (["2024-01-13 00:30 CST"], {}, "zone"),
        (["01/02/2021", "03/26/2021"], {"day_first": True}, "row 2 .*read with the day first"),
        (["26/03/2021"], {"day_first": False}, "read with the month first"),
        (["1.5", "2.25"], {"decimal": ","}, "read with ',' as the decimal mark"),
        (["USD 5", "EUR 6"], {}, "one currency"),
    ],
)
def test_doubt_is_refused_and_an_option_is_never_overridden(cells, options, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(column(cells), **options)


def test_each_column_of_dates_has_its_own_order(read):
    frame = read("us,uk\n11/26/2024,26/11/2024\n01/02/2024,01/02/2024\n")
    assert frame.iloc[1].tolist() == [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-02-01")]
    with pytest.raises(ValueError, match=r"column 'uk'.*day_first="):
        read("us,uk\n11/26/2024,01/02/2024\n")


@pytest.mark.parametrize(
    ("kind", "usual", "early", "late"),
    [
        ("date", {"n/n/yyyy": "month"}, "01/02/2024", "26/11/2024"),
        ("number", {"decimal": "."}, "1.234", "2,5"),
    ],
)
def test_a_later_chunk_cannot_change_how_earlier_ones_were_read(
    kind, usual, early, late, tmp_path, monkeypatch
):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 1)
    (tmp_path / "t").write_text(column([early] * 200 + [late]))
    with pytest.raises(ValueError, match=r"row 201 .* one way"):
        list(Table(tmp_path / "t", Form()).chunks([Wanted("cell", kind, usual=usual)]))


@settings(max_examples=40)
@given(
    st.lists(
        st.dates(datetime.date(1969, 1, 1), datetime.date(2029, 12, 31)), min_size=1, max_size=4
    ),
    st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%d %B %Y"]
    ),
)
def test_dates_are_right_or_refused(read, days, spelling):
    try:
        found = read(column(day.strftime(spelling) for day in days)).cell.tolist()
    except ValueError as error:
        found = str(error)
    assert found == list(map(pd.Timestamp, days)) or "day_first=" in found


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" $1,200.50 ", " $-   ", " $(3.00)"], [1200.5, 0, -3]),
        (["R$ 1.200,50", "-R$ 3,00"], [1200.5, -3]),
        (["USD 100.00", "5.5 USD"], [100, 5.5]),
        (["₹1,23,456.50"], [123456.5]),
        (["12,-", "1.200,-- €", "13,50", "7,5-"], [12, 1200, 13.5, -7.5]),
        (["Rp 10.000", "Rp 1.500.000"], [10_000, 1_500_000]),
        (["\uff11\uff12", "1\u2009200"], [12, 1200]),
        (["5", "10³", "7"], ["5", "10³", "7"]),
        (["1234567890123456789.0", "7.0"], ["1234567890123456789", "7"]),
        (["CSE 101", "MAT 200"], ["CSE 101", "MAT 200"]),
        (["<5", "5", ">5"], ["<5", "5", ">5"]),
    ],
)
def test_amounts_are_numbers(cells, expected, read):
    assert read(column(cells)).cell.tolist() == expected


@settings(max_examples=60)
@given(
    st.lists(st.floats(-1e9, 1e9).map("{:,.2f}".format), max_size=20),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "USD {}"]),
    st.sampled_from(["", "-", "NA"]),
    st.sampled_from(".,"),
)
def test_columns_read_together_agree_with_the_reader_of_cells(read, numbers, spelling, gap, mark):
    marks = str.maketrans(".,", mark + ".,".replace(mark, ""))
    cells = [gap, *(spelling.format(number.translate(marks)) for number in [*numbers, "0.5"])]
    expected, _ = read_cells(cells, "number", {}, {})
    np.testing.assert_array_equal(read(column(cells), header=True).cell, expected)


def test_a_bound_lies_just_beyond_its_limit(read):
    *_, low, high = read(column([*np.linspace(0.3, 5, 20), "<0.3", "> 5"])).cell
    assert 0.2999 < low < 0.3
    assert 5 < high < 5.0001


@pytest.mark.parametrize("code", ["02116", " 02116", "1234567890123456789", "-1234567890123456789"])
@pytest.mark.parametrize("other", ["7", "?", "-"])
def test_a_code_makes_text_of_its_column_wherever_it_is(code, other, read):
    cells = read(column([*range(10_000, 22_000), code, other, 5])).cell
    assert [cells[0], cells[12_000]] == ["10000", code.strip()]


def test_a_number_may_stand_for_a_missing_one(read):
    assert read(column([1, -999]), missing="-999").cell.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",0,1,2\n0,.5,.1,.2\n1,.3,.4,.6\n", ["column 0", "0", "1", "2"]),
        ("0,1\n.5,.1\n.3,.4\n", ["0", "1"]),
        ('"a","b"\n"1",5,6\n"2",7,8\n', ["column 0", "a", "b"]),
        ("a\tb\n1\t2.5\t4\n2\t3\t\n", ["column 0", "a", "b"]),
        (",0\n0,.5\n1,.3\n", ["column 0", "0"]),
        ("country,2019,2020\nPeru,1.5,2\nChad,3,4\n", ["country", "2019", "2020"]),
        (
            "country,1990,2000,2010\nPeru,1,2000,5\nChad,3,4,6\n",
            ["country", "1990", "2000", "2010"],
        ),
        ("country,2024-01,2024-02\nPeru,1,2\nChad,3,4\n", ["country", "2024-01", "2024-02"]),
        ('"a","b"\n"1",2.5,"x"\n"2",3.5,"y"\n', ["column 0", "a", "b"]),
        ('"a"\n"1",5\n"2",7\n', ["column 0", "a"]),
        ("mpg\tcyl\nFiat 128\t32\t4\nValiant\t18\t6\n", ["column 0", "mpg", "cyl"]),
        ("Ayr,2019,2020\nOban,2018,2021\n", ["column 0", "column 1", "column 2"]),
        ("Homes, by town\ntown,a,b\nAyr,1,2\nOban,3,4\n", ["town", "a", "b"]),
    ],
)
def test_headers_of_numbers_and_without_a_first_cell(text, names, read):
    frame = read(text)
    assert (list(frame), len(frame)) == (names, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("country,2019\nPeru,1\nChad,3\n", "header=True"),
        ("id,1,2,3\na,5,2,7\nb,1,1,1\n", "header=True"),
        ("0,1,2\n5,6,7\n8,9,3\n", "header=True"),
        ("0,1\na,b\nc,d\n", "header=True"),
        ("sample,400.5,410.5\na,0.1,0.2\nb,0.1,0.3\n", "header=True"),
        ("a  b\tc\n1  2\t3\n4  5\t6\n", 'delimiter="space"'),
        ("id,price\n1,5,50\n2,7,25\n", "line 1 has 2 cells, where the rows have 3"),
    ],
)
def test_a_header_in_doubt_is_refused(text, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize("n_rows", [1, 3, 40])
@pytest.mark.parametrize(
    "units", [",kg,°C,[m/s]", "Unit,%,mg/L,EUR", "-,(tonnes),,", "[text],hPa,knots,m²", ",-,-,"]
)
def test_a_row_of_units_is_left_out_aloud(units, n_rows, read):
    rows = [["Ayr", i + 0.5, i % 2, 7] for i in range(n_rows)]
    top = [["site", "a", "b", "c"], units.split(",")]
    for content in "".join(",".join(map(str, row)) + "\n" for row in top + rows), sheet(top + rows):
        with pytest.warns(UserWarning, match="Line 2 holds units"):
            frame = read(content)
        assert [list(frame), *frame.to_numpy().tolist()] == [top[0], *rows]


@pytest.mark.parametrize("row", ["ann,absent,absent", "text,float,int", "ann,m,5", ",Q1,Q2"])
def test_other_words_above_numbers_are_refused_and_never_dropped(row, read):
    text = f"name,a,b\n{row}\nbo,1,2\ncy,2,3\n"
    with pytest.raises(ValueError, match=r"row 1 of column 'a'.*header.*text=COLUMN"):
        read(text, header=True)
    assert len(read(text, header=True, text=["a", "b"])) == 3


def test_a_header_that_comes_again_is_left_out_aloud(read):
    with pytest.warns(UserWarning, match="'town, n'.*left out"):
        frame = read("town,n\nAyr,1\n" * 3)
    assert frame.to_dict("list") == {"town": ["Ayr"] * 3, "n": [1] * 3}


def test_columns_may_be_lined_up_with_spaces_and_tabs(read):
    frame = read(
        ' mpg   cyl\tname\n18.0   8 \t"ford torino"\n 9.5  12\t"fiat"  \n', delimiter="space"
    )
    assert frame.to_dict("list") == {
        "mpg": [18, 9.5],
        "cyl": [8, 12],
        "name": ["ford torino", "fiat"],
    }


@pytest.mark.parametrize(
    "label", ["Subtotal,", "North Total,", "North,Total", ",TOTAL:", "Total North,"]
)
def test_subtotals_are_left_out_aloud(label, read):
    group = f"North,a,2024,1.5\nNorth,b,2024,2\n{label},,3.5\n"
    with pytest.warns(UserWarning, match="left out"):
        frame = read(f"region,shop,year,sales\n{group * 3}Grand Total,,,10.5\n")
    assert frame.sales.tolist() == [1.5, 2] * 3


@pytest.mark.parametrize("n_groups", [1, 4])
def test_a_total_above_its_rows_is_left_out_too(n_groups, read):
    with pytest.warns(UserWarning, match="left out"):
        frame = read("sex,people\n" + "Total,30\nMen,14\nWomen,16\n" * n_groups)
    assert frame.people.tolist() == [14, 16] * n_groups


@pytest.mark.parametrize("label", ["Sum", "Summe", "Nord Ergebnis", "Totale", "Итого"])
def test_subtotals_in_other_words_are_left_out_far_above_the_end(label, read):
    with pytest.warns(UserWarning, match="left out"):
        frame = read("shop,sales\n" + f"a,1.5\nb,2\n{label},3.5\n" * 20)
    assert frame.sales.tolist() == [1.5, 2] * 20


def test_a_firm_called_total_is_a_row(read):
    firms = "firm,sales\nShell,380\nBP,240\nEni,90\n"
    assert len(read(f"{firms}Total Produce,260\n")) == 4
    with pytest.warns(UserWarning, match="'Total'.*read as data"):
        assert len(read(f"{firms}Total,260\n")) == 4


def test_a_category_called_total_keeps_its_rows(read):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"loss": rng.choice(["total", "part"], 300), "n": rng.integers(4, size=300)}
    )
    assert read(frame.to_csv(index=False)).equals(frame)


def test_a_total_that_does_not_add_up_is_refused(read):
    with pytest.raises(ValueError, match="row 11 is called 'Total'"):
        read("firm,sales\n" + "x,1\n" * 10 + "Total,12\n")


def test_a_merged_cell_fills_its_rows_and_a_merged_title_is_no_header(read):
    rows = [["Homes"], ["town", "area"], ["Ayr", 1], [None, 2], [None, 3], ["Oban", 4]]
    frame = read(sheet(rows, "A1:B1", "A3:A5"))
    assert frame.to_dict("list") == {"town": ["Ayr"] * 3 + ["Oban"], "area": [1, 2, 3, 4]}


@pytest.mark.parametrize("merges", [("A1:A2", "B1:C1"), ("B1:C1",)])
def test_a_merged_header_of_two_rows_names_each_column(merges, read):
    frame = read(
        sheet([["town", "Sales"], [None, 2023, "Q2"], ["Ayr", 1, 2], ["Oban", 3, 4]], *merges)
    )
    assert frame.to_dict("list") == {
        "town": ["Ayr", "Oban"],
        "Sales 2023": [1, 3],
        "Sales Q2": [2, 4],
    }


def test_a_group_of_one_column_may_stand_beside_a_merged_one(read):
    frame = read(sheet([["Site", "Size"], ["town", "a", "b"], ["Ayr", 1, 2]], "B1:C1"))
    assert frame.to_dict("list") == {"Site town": ["Ayr"], "Size a": [1], "Size b": [2]}


def test_a_header_of_one_row_takes_no_data_into_its_merged_cell(read):
    frame = read(sheet([["name", None, "n"], ["Ann", "Lee", 1], ["Bo", "Li", 2]], "A1:B1"))
    assert (list(frame), len(frame)) == (["name", "name (2)", "n"], 2)


def test_a_sheets_number_keeps_its_value_beside_a_decimal_comma(read):
    frame = read(sheet([["n", "x", "y"], ["1.250", 1.234, 1.234], [2, "2,5", 2], [3, 0.5, 3]]))
    assert frame.to_dict("list") == {"n": [1250, 2, 3], "x": [1.234, 2.5, 0.5], "y": [1.234, 2, 3]}


def test_parquet_has_missing_values_of_its_own(read):
    content = pd.DataFrame({"region": ["NA", "EU", None], "n": [1, 2, 3]}).to_parquet()
    assert read(content).region.fillna("none").tolist() == ["NA", "EU", "none"]
    assert read(content, missing="NA").region.isna().tolist() == [True, False, True]


def test_a_total_is_left_out_of_parquet_too(read):
    content = pd.DataFrame({"shop": ["a", "b", "Total"], "n": [1, 2, 3]}).to_parquet()
    with pytest.warns(UserWarning, match="'Total'.*left out"):
        assert len(read(content)) == 2


def test_words_that_differ_in_case_are_one_label():
    with pytest.warns(UserWarning, match="one class: 'yes', 'Yes', 'YES'"):
        assert merged(["Yes", "yes", "YES", "yes", "No", "no"]) == ["yes"] * 4 + ["No"] * 2


@pytest.mark.parametrize(
    "codes", [["AA", "Aa", "aa"], ["A", "a"], ["AAA", "Aaa"], ["AABB", "aabb", "AaBb"]]
)
def test_codes_that_differ_in_case_stay_apart(codes):
    assert merged(codes) == codes
