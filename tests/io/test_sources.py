import base64
import bz2
import datetime
import errno
import gzip
import http.server
import io
import lzma
import sqlite3
import threading
import traceback
import zipfile
from contextlib import closing
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from automl.errors import AutoMLError, DataError
from automl.io import limits, sources
from automl.io.read import read_chunks, read_table
from automl.io.sources import describe_source, local_file, samples
from automl.schema.cells import canonical
from automl.settings import ReadOptions
from automl.storage.snapshot import read_snapshot, write_snapshot

CSV = b"a,b\n1,x\n2,y\n"
ROWS = [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}]


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("__MACOSX/._t.csv", b"junk")
        archive.writestr("t.csv", content)
    return buffer.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped, zstd])
def test_compressed_files(saved, pack):
    assert read_table(saved(pack(CSV), "download")).to_dict("records") == ROWS


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_an_unpacked_copy_is_private(saved, temporary):
    with local_file(str(saved(gzip.compress(CSV))), True) as (path, _):
        assert [p.stat().st_mode & 0o777 for p in (path.parent, path)] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
        (OSError(errno.ENOSPC, "full"), DataError, "no space for a copy .* set TMPDIR"),
    ],
)
def test_failed_unpacking_leaves_nothing(saved, temporary, monkeypatch, error, raised, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(sources, "check_memory", fail)
    with pytest.raises(raised, match=message):
        read_table(saved(gzip.compress(CSV)))
    assert not list(temporary.iterdir())


def test_a_refused_table_leaves_nothing(saved, temporary, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1)
    with pytest.raises(DataError) as caught:
        read_table(saved(gzip.compress(CSV)))
    assert "2 rows" in str(caught.value)
    assert not list(temporary.iterdir())


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CSV))))
    assert read_table("-").to_dict("records") == ROWS


def test_samples_are_read_by_name_unless_a_file_has_it(tmp_path, monkeypatch):
    assert all(len(read_table(name)) > 200 for name in samples())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match="Did you mean 'penguins'"):
        read_table("pengiuns")
    (tmp_path / "penguins").write_bytes(CSV)
    assert len(read_table("penguins")) == 2


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        pa.Table.from_pylist(ROWS),
        pl.DataFrame(ROWS),
        pl.DataFrame(ROWS).lazy(),
        {"a": ["1", "2"], "b": ["x", "y"]},
    ],
)
def test_tables_in_memory(source):
    assert read_table(source).to_dict("records") == ROWS


def test_arrays_and_frames_get_text_names_without_being_changed():
    assert list(read_table(np.eye(2)).columns) == ["col1", "col2"]
    frame = pd.DataFrame([[1, 2, 3]], columns=[0, "a", "a"], index=[7])
    table = read_table(frame)
    assert (list(table.columns), list(table.index)) == (["0", "a", "a_2"], [7])
    assert list(frame.columns) == [0, "a", "a"]
    assert read_table(table) is table
    with pytest.raises(DataError, match="two dimensions"):
        read_table(np.arange(3))


def test_workbook_with_notes_and_a_second_sheet(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Sales by shop"], [], ["shop", "sold", None, "opened"]]
    rows += [[f"s{i}", i, None, datetime.date(2020, 1, i)] for i in range(1, 6)]
    for row in [*rows, [], [None, "checked in May"]]:
        book.active.append(row)
    for row in [["k"], [1.5]]:
        (book["costs"] if "costs" in book else book.create_sheet("costs")).append(row)
    book.save(path := tmp_path / "book.xlsx")
    table = read_table(path)
    assert list(table.columns) == ["shop", "sold", "opened"]
    assert table["sold"].tolist() == [1, 2, 3, 4, 5]
    assert table["opened"].iloc[-1] == pd.Timestamp("2020-01-05")
    assert read_table(path, ReadOptions(sheet="costs"))["k"].tolist() == [1.5]
    with pytest.raises(DataError, match="Did you mean 'costs'"):
        read_table(path, ReadOptions(sheet="cost"))


def test_hidden_sheets_are_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    for name, state in [("old", "hidden"), ("macro", "veryHidden"), ("sales", "visible")]:
        sheet = book.create_sheet(name)
        sheet.sheet_state = state
        sheet.append([name])
        sheet.append([1])
    book.save(path := tmp_path / "book.xlsx")
    assert list(read_table(path).columns) == ["sales"]
    assert list(read_table(path, ReadOptions(sheet="old")).columns) == ["old"]


def test_a_parquet_folder_has_the_columns_and_values_of_all_its_files(tmp_path):
    first = {"n": [1], "code": [7], "note": [None], "kind": pa.array(["a"]).dictionary_encode()}
    second = {"added": [True], "n": [2.5], "code": ["x"], "note": ["hi"], "kind": ["b"]}
    first["id"], second["id"] = [2**60 + 1], [3.0]
    for year, columns in [(2023, first), (2024, second)]:
        (folder := tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table(columns), folder / "part.parquet")
    expected = {"n": ["1", "2.5"], "code": ["7", "x"], "note": [None, "hi"], "kind": ["a", "b"]}
    expected |= {"year": ["2023", "2024"], "added": [None, "true"], "id": [str(2**60 + 1), "3"]}
    for table in (read_table(tmp_path), pd.concat(read_chunks(tmp_path, rows=1))):
        assert {name: list(map(canonical, table[name])) for name in table} == expected


def test_long_ids_keep_their_digits_in_any_container(tmp_path):
    ids = [2**63 + 1, 2**63 + 2, None]
    decimals = pa.array(ids, pa.decimal128(38, 2))
    pq.write_table(pa.table({"id": decimals}), path := tmp_path / "t.parquet")
    write_snapshot(read_table(path), snapshot := tmp_path / "snapshot.parquet")
    unsigned = pa.table({"id": pa.array(ids, pa.uint64())})
    for source in (path, read_snapshot(snapshot), unsigned, {"id": ids}):
        assert list(map(canonical, read_table(source)["id"])) == [*map(str, ids[:2]), None]


def test_parquet_keeps_long_integers_and_a_named_index(tmp_path):
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None])}, pd.Index(["p", "q"], name="key"))
    frame.to_parquet(path := tmp_path / "t.parquet")
    table = read_table(path)
    assert (table["n"][0], table["key"].tolist()) == (2**60 + 1, ["p", "q"])
    assert [len(chunk) for chunk in read_chunks(path, rows=1)] == [1, 1]


def test_json_lines_with_keys_that_come_and_go(saved):
    path = saved('{"a": 1}\n\n{"a": 2, "b": "007"}\n', "t.jsonl")
    assert [list(chunk.columns) for chunk in read_chunks(path, rows=1)] == [["a", "b"]] * 2
    assert read_table(path).fillna("").to_dict("list") == {"a": [1, 2], "b": ["", "007"]}
    with pytest.raises(DataError, match="line 2: not valid JSON"):
        read_table(saved('{"a": 1}\n{"a": \n', "bad.jsonl"))


def test_arff_dense_and_sparse(saved):
    text = """% a comment
@RELATION t
@attribute 'the size' numeric
@attribute kind {'a, b', "it's", 1}
@data
1.5, 'a, b'
?,"it's"
{1 1}
"""
    table = read_table(saved(text, "t.arff"))
    assert table["the size"].fillna("").tolist() == ["1.5", "", "0"]
    assert table["kind"].tolist() == ["a, b", "it's", "1"]


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE sale (id, item); INSERT INTO sale VALUES (1, 7), (2, 8), (3, NULL);"
            "CREATE TABLE item (id, name); INSERT INTO item VALUES (7, '5% a:b'), (8, 'pen');"
        )
    return f"sqlite:///{tmp_path / 'shop.db'}"


def test_sql_join(database):
    query = "SELECT * FROM sale LEFT JOIN item ON item = item.id WHERE 'a:b%' LIKE '%:b%'"
    table = read_table(database, ReadOptions(query=query))
    assert list(table.columns) == ["id", "item", "id_2", "name"]
    assert table["name"].tolist()[:2] == ["5% a:b", "pen"]
    assert [len(chunk) for chunk in read_chunks(database, ReadOptions(query=query), 2)] == [2, 1]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql"])
def test_postgresql_urls_name_the_installed_driver(monkeypatch, scheme):
    def refuse(address, **_):
        raise ValueError(address.drivername)

    monkeypatch.setattr("sqlalchemy.create_engine", refuse)
    with pytest.raises(DataError, match=r"postgresql\+psycopg\.$"):
        read_table(f"{scheme}:///shop", ReadOptions(query="SELECT 1"))


def test_sql_mistakes_change_nothing(database, tmp_path):
    for url, query, message in [
        (database, None, "--query"),
        (database, "SELECT * FROM sales", "no such table"),
        (database, "DROP TABLE sale", "readonly"),
        (database + "x", "SELECT 1", "does not exist"),
    ]:
        with pytest.raises(AutoMLError, match=message):
            read_table(url, ReadOptions(query=query))
    assert len(read_table(database, ReadOptions(query="SELECT * FROM sale"))) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["shop.db"]


@pytest.fixture
def web(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            known = "Basic " + base64.b64encode(b"ann:hunter2").decode()
            allowed = self.headers["Authorization"] == known and self.path.startswith("/t.csv")
            self.send_response(200 if allowed else 403)
            self.send_header("Content-Length", str(len(CSV) + 9 * ("cut" in self.path)))
            self.end_headers()
            self.wfile.write(CSV)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_http_with_credentials_that_are_never_repeated(web):
    secret = "hunter" + "2"
    table = read_table(f"http://ann:{secret}@{web}/t.csv?token={secret}")
    assert table.to_dict("records") == ROWS
    assert secret not in str(table.attrs)
    for page, message in [("other", "403"), ("t.csv-cut", "Cannot read")]:
        with pytest.raises(DataError, match=message) as caught:
            read_table(f"http://ann:{secret}@{web}/{page}?token={secret}")
        assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://ann:p@ss/w?rd@db:5432/shop?sslkey=k", "postgresql://db:5432/shop"),
        ("postgresql://db/shop?user=ann&password=p@ss", "postgresql://db/shop"),
        ("https://host/t.csv?sig=abc#part", "https://host/t.csv"),
        ("https://token@host/t.csv", "https://host/t.csv"),
        ("https://host?key=a@b", "https://host"),
        ("https:/ann:secret@host/t.csv", "https://host/t.csv"),
        ("s3://key:se/cret@bucket/t.csv", "s3://bucket/t.csv"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dx", "mssql+pyodbc:///"),
        ("data/me@work.csv", "data/me@work.csv"),
    ],
)
def test_descriptions_hold_no_credentials(url, shown):
    assert describe_source(url) == shown


def test_s3(monkeypatch):
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    try:
        S3FileSystem().mkdir("bucket")
        S3FileSystem().pipe("bucket/t.csv.gz", gzip.compress(CSV))
        assert read_table("s3://bucket/t.csv.gz").to_dict("records") == ROWS
        with pytest.raises(DataError, match=r"s3://bucket/none\.csv does not exist"):
            read_table("s3://bucket/none.csv")
    finally:
        S3FileSystem.clear_instance_cache()
        server.stop()


def test_a_snapshot_gives_the_same_dataset(honest, prepared, read, tmp_path):
    def cycle(*cells):
        return pd.Series([cells[i % len(cells)] for i in range(len(honest))], dtype=object)

    awkward = honest.assign(
        mixed=cycle(1.234, "2,5", "?", None, 7),
        labels=cycle(1, "a", True, None, 2.5, ["x"]),
        money=cycle(Decimal("1.10"), Decimal(3), None),
        dates=cycle(datetime.date(2020, 1, 2), "2021-03-04", pd.Timestamp("2022-01-01 10:00")),
        coded=cycle(3, 1, 2, None).astype("category"),
        band=pd.cut(honest["size"], 3),
        zoned=honest["day"].dt.tz_localize("Europe/Berlin"),
        wait=honest["day"] - honest["day"].min(),
        maybe=cycle(True, None, False).astype("boolean"),
        month=honest["day"].dt.to_period("M"),
        y=cycle(-1, 1, 1, None, -1, 1, -1),
    )
    written = read("n;m;y\n" + "".join(f"1.{i:03};{i},5;{i % 2}\n" for i in range(30)))
    for table in (awkward, written):
        write_snapshot(table, tmp_path / "snapshot.parquet")
        before, after = prepared(table), prepared(read_snapshot(tmp_path / "snapshot.parquet"))
        assert (before.encoder, before.findings) == (after.encoder, after.findings)
        assert repr(before.target) == repr(after.target)
        np.testing.assert_array_equal(before.features.values, after.features.values)
