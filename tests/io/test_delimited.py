import csv
import io
import random
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.errors import AutoMLError, DataError
from automl.io import delimited, limits
from automl.io.read import read_chunks, read_table
from automl.schema.locale import hints
from automl.settings import ReadOptions

CLEAN = "town,people,area\nMálaga,578,398.3\nZürich,421,87.9\nA Coruña,245,37.8\nOslo,709,454.1\n"
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def cells(table):
    return [list(table.columns), *table.fillna("").map(str.strip).to_numpy().tolist()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.rstrip(),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Towns, by size\n\n" + CLEAN,
        "Towns,,\nExported,2024-05-01,\n,,\n" + CLEAN,
        "# made by an export\n" + CLEAN + "\nSource: a census\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("area\n", "area\n,thousands,km2\n"),
        CLEAN + "Total,1953,978.1\n",
        CLEAN + CLEAN.splitlines()[0],
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    ],
)
def test_layouts_give_the_clean_table(read, text):
    assert cells(read(text)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings_are_detected(saved, encoding):
    assert cells(read_table(saved(CLEAN, encoding=encoding))) == ROWS


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("café", "cp1252"), ("5 €", "cp1252"), ("Größe", "cp1252"), ("é", "utf-8"), ("東京", "utf-8")],
)
def test_one_accent_late_in_a_file(saved, word, encoding):
    text = "name,n\n" + "plain,1\n" * 20_000 + f"{word},2\n"
    assert read_table(saved(text, encoding=encoding))["name"].iloc[-1] == word


@pytest.mark.parametrize(
    ("words", "encoding"),
    [("Москва большой город на реке", "cp1251"), ("東京はとても大きい町です", "cp932")],
)
def test_other_scripts(saved, words, encoding):
    text = "name,n\n" + "".join(f"{words},{i}\n" for i in range(5))
    assert set(read_table(saved(text, encoding=encoding))["name"]) == {words}


def test_options_override_detection(saved):
    path = saved("Łódź:1\nGdańsk:2\n", encoding="cp1250")
    table = read_table(path, ReadOptions(encoding="cp1250", separator=":", header=False))
    assert cells(table) == [["col1", "col2"], ["Łódź", "1"], ["Gdańsk", "2"]]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1.5,2,a\n2.5,3,b\n", ["col1", "col2", "col3"], 2),
        ("\ufeff1.5,2,a\n2.5,3,b\n", ["col1", "col2", "col3"], 2),
        ("?,2,a\n2.5,3,b\n3.5,4,b\n", ["col1", "col2", "col3"], 3),
        ("1.5,2,a\n", ["col1", "col2", "col3"], 1),
        ("1,5;2,5\n3,5;4,5\n", ["col1", "col2"], 2),
        ("low,big\nlow,small\nhigh,big\n", ["col1", "col2"], 3),
        ("  1.5   2\n 12.5  13\n", ["col1", "col2"], 2),
        ("price,size\nlow,small\nhigh,big\n", ["price", "size"], 2),
        ("a,,c\nu,v,w\nx,y,z\n", ["a", "col2", "c"], 2),
        ("0,1,2\n0.5,0.1,7\n0.2,0.3,8\n", ["0", "1", "2"], 2),
        ("land,2019,2020,2021\nx,5,6,9\ny,1,2,4\n", ["land", "2019", "2020", "2021"], 2),
        (",a,a,a_2\n0,1,2,3\n1,4,5,6\n", ["col1", "a", "a_3", "a_2"], 2),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("a,b\n", ["a", "b"], 0),
        ("a,b,c\n1,,\n", ["a", "b", "c"], 1),
        ("id,a,b,c\nk1,1,2,3\nk2,4,5,6\nk3,,,\n", ["id", "a", "b", "c"], 3),
    ],
)
def test_headers(read, text, names, rows):
    table = read(text)
    assert (list(table.columns), len(table)) == (names, rows)
    assert not table.iloc[:1, 0].str.contains("\ufeff").any()


def test_cells_stay_as_written(read):
    assert cells(read("zip,land,n\n00501,NA,1.50\n01001,None,?\n"))[1:] == [
        ["00501", "NA", "1.50"],
        ["01001", "None", "?"],
    ]


def test_what_is_skipped_or_short_is_noted(read):
    assert "1 row" in hints(read("A title\n" + CLEAN))["notes"][0]
    assert "Line 6 has 2 of 3" in hints(read(CLEAN + "Bern,13"))["notes"][0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (CLEAN + "Bern,1,34,51.6\n", "line 6: 4 fields"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote opens"),
        ('a,b\n1,x\n2,"y\n3,z', "line 3: a quote opens"),
        ("<!DOCTYPE html><html></html>", "web page"),
        (CLEAN.replace("Os", "O\0s"), "NUL"),
        (bytes(range(256)) * 8, "not a table"),
        (b"\x1f\x8b\x08broken", "Cannot read"),
        (b"PK\x03\x04broken", "Cannot read"),
        (b"PAR1\x15broken", "Cannot read"),
        (",".join(["a"] * 20_001), "20,001 columns; the limit is 20,000"),
    ],
    ids=range(12),
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(AutoMLError, match=message):
        read(content)


def test_a_table_beyond_memory_is_refused_with_the_figure(saved, monkeypatch):
    path = saved("a,b\n1,2\n")
    with path.open("ab") as file:
        file.truncate(2**30)
    monkeypatch.setattr(limits, "available_memory", lambda: 2**30)
    with pytest.raises(DataError, match=r"at least 2\.0 GiB of memory, and 1\.0 GiB is free"):
        read_table(path)


def test_chunks_add_up_to_the_table_even_if_rows_turn_irregular(saved, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    lines = [f"{i},v{i},{i % 7}" if i != 2500 else "2500,short" for i in range(3000)]
    path = saved("A title\na,b,c\n" + "\n".join(lines) + "\nThe end of it\n")
    chunks = list(read_chunks(path, rows=400))
    assert max(map(len, chunks)) == 400
    pd.testing.assert_frame_equal(pd.concat(chunks), read_table(path))
    assert pd.concat(chunks)["a"].tolist() == [str(i) for i in range(3000)]


def test_chunks_arrive_before_the_file_is_read_through(saved, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    chunks = read_chunks(saved("a,b\n" + "1,2\n" * 50_000 + "1,2,3\n"), rows=100)
    assert len(next(chunks)) == 100
    with pytest.raises(DataError, match="line 50,002"):
        list(chunks)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize(
    "strays",
    [
        {300: '"a', 700: '"b'},
        {300: '"a', 700: '5 inch"'},
        {0: '"a', 1: '"b', 999: '"c'},
        {3: '"a', 9: 'b"', 500: '"'},
        {0: '"a'},
        {990: '"a'},
    ],
)
def test_stray_quotes_lose_no_rows(saved, monkeypatch, separator, column, strays):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 9000)
    rows = [["text", "n", "more"], *([f"a {i}", str(i), f"b {i}"] for i in range(1000))]
    for row, cell in strays.items():
        rows[row + 1][column] = cell
    path = saved("".join(separator.join(row) + "\n" for row in rows))
    table = read_table(path)
    assert cells(table) == cells(pd.concat(read_chunks(path, rows=150))) == rows
    assert f"Line {min(strays) + 2} has a stray quote" in hints(table)["notes"][0]


def test_cells_of_several_lines_survive_beside_stray_quotes(read):
    rows = [[str(i), f"row {i}"] for i in range(40)]
    rows[5][1], rows[20][1] = '"stray', "Dear Ann\nThanks, Bob\nYes, really"
    rows[30][1] = "long\n" + "one, two\n" * 500 + "end"
    text = "".join(f'{n},"{cell}"\n' if "\n" in cell else f"{n},{cell}\n" for n, cell in rows)
    assert cells(read("n,text\n" + text))[1:] == rows


def mixed_quotes(seed):
    """A file with both stray quotes and cells of several lines, and the rows that it means."""
    draw = random.Random(seed)
    is_text = [True, *draw.choices([True, False], k=draw.randint(1, 3))]
    draw.shuffle(is_text)
    rows = [
        [f"w{j} {i}" if text else str(i) for j, text in enumerate(is_text)]
        for i in range(draw.choice([8, 30, 300]))
    ]
    written = [list(row) for row in rows]
    strays = ['"a', '"so it began', '5 inch"', '"', 'a "word" or two']
    lines = ["Dear Ann", "Thanks, Bob", "Yes, really, yes", "", 'say "hi"', "12", "a; b"]
    places = [(i, j) for i in range(len(rows)) for j, text in enumerate(is_text) if text]
    for turn, (i, j) in enumerate(draw.sample(places, draw.randint(2, 6))):
        if turn % 2:
            rows[i][j] = "\n".join(["Note", *draw.choices(lines, k=draw.randint(1, 3))])
            written[i][j] = '"' + rows[i][j].replace('"', '""') + '"'
        else:
            rows[i][j] = written[i][j] = draw.choice(strays)
    separator, names = draw.choice(",;\t"), ["one", "two", "three", "four"][: len(is_text)]
    return [separator.join(row) + "\n" for row in [names, *written]], rows


def test_mixed_quotes_are_read_right_or_the_line_is_named(read):
    right = 0
    for seed in range(400):
        records, rows = mixed_quotes(seed)
        try:
            table = read("".join(records))
        except DataError as error:
            said = str(error)
        else:
            if table.fillna("").to_numpy().tolist() == rows:
                right += 1
                continue
            said = " ".join(hints(table)["notes"])
        assert re.search(r"[Ll]ine \d", said), seed
    assert right > 280


def test_valid_cells_of_several_lines_get_no_note(read):
    table = read('n,text,m\n1,"Dear Ann\nThanks, Bob",2\n3,short\n4,"a ""b""\nc, d",5\n')
    assert len(table) == 3
    assert not any("quote" in note for note in hints(table)["notes"])


def test_censored_cells_are_neither_units_nor_data_in_a_header(read):
    assert len(read("a,b\n<5,<1\n" + "7,2\n<5,3\n" * 5)) == 11
    assert list(read("town,<18,>65\nOslo,5,6\nBern,7,8\n").columns) == ["town", "<18", ">65"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.text('ab ,;"\n\té', max_size=8), min_size=1, max_size=8), st.sampled_from(",;\t|")
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    rows = [["n", "text", "m"], *([str(i), text, "7"] for i, text in enumerate(texts))]
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read_table(path).fillna("").to_numpy().tolist() == rows[1:]
