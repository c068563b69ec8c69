import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from automl.checks.drift import drift_warnings
from automl.features import table_encoder as encoder_module
from automl.features.table_encoder import TableEncoder
from automl.io.read import read_table
from automl.schema.columns import Schema
from automl.storage.archive import read_archive, write_archive


def drift(encoder, table):
    return drift_warnings(encoder, table, encoder.values(table, None))


def fit(table):
    return TableEncoder.fit(table, Schema.infer(table))


@pytest.fixture
def table(honest):
    rng = np.random.default_rng(1)
    words = ["great", "awful", "parcel", "late", "tasty", "broken", "très", "bon", "wow!"]
    table = honest.drop(columns="y").assign(
        note=[" ".join(rng.choice(words, 6)) for _ in range(len(honest))],
        seen=(honest["day"] + pd.to_timedelta(honest["visits"], "h")).dt.tz_localize("Asia/Tokyo"),
        area=rng.choice(["007", "010", "120"], len(honest)),
    )
    return table.mask((rng.random(table.shape) < 0.05) & (table.columns != "member"))


def assert_same(first, second):
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(first.text.toarray(), second.text.toarray())


def test_a_row_alone_equals_that_row_in_a_batch(table, read):
    for source in (table, read(table.to_csv(index=False))):
        encoder = fit(source)
        batch = encoder.encode(source)
        for i in range(0, 80, 2):
            row = source.iloc[[i], ::-1].assign(extra=1)
            for form in (row, read_table(row.to_dict("records"))):
                assert_same(encoder.encode(form), batch.take(slice(i, i + 1)))


def test_blocks_and_threads_change_nothing(table, monkeypatch):
    encoder, rows = fit(table), np.arange(3, 500, 2)
    whole = encoder.encode(table)
    monkeypatch.setattr(encoder_module, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(encoder_module, "_MIN_BLOCK_ROWS", 70)
    monkeypatch.setattr("automl.schema.cells._THREADED_ROWS", 1)
    monkeypatch.setattr("automl.features.text._BLOCK_ROWS", 70)
    assert_same(encoder.encode(table, rows=rows), whole.take(rows))


def test_a_file_in_another_locale_encodes_the_same(table, read):
    encoder = fit(table)
    restyled = table.assign(
        day=table["day"].dt.strftime("%d.%m.%Y"),
        seen=table["seen"].dt.tz_convert("UTC"),
        member=table["member"].map({True: "WAHR", False: "FALSCH"}),
        area=pd.to_numeric(table["area"]),
        colour=table["colour"].str.upper(),
    )
    german = read(restyled.to_csv(sep=";", decimal=",", index=False))
    assert_same(encoder.encode(german), encoder.encode(table))


def test_it_survives_storage_and_encodes_its_examples(table):
    encoder, file = fit(table), io.BytesIO()
    write_archive(file, {"encoder": encoder})
    loaded = read_archive(file, "encoder")["encoder"]
    assert_same(loaded.encode(table), encoder.encode(table))
    # An example's text is invented, so it has none of the words that labels share.
    assert np.isfinite(loaded.without_label_parts().encode(encoder.examples()).values).all()
    assert b"parcel" not in file.getvalue()
    assert loaded.encode(table[:0]).values.shape == (0, len(encoder.names))


def test_codes_go_by_frequency_and_odd_values_are_missing():
    encoder = fit(pd.DataFrame({"c": list("abbbcc" * 3), "n": range(18)}))
    rows = pd.DataFrame({"c": ["b", "c", "a", "new", None], "n": [1, np.inf, 1e300, None, 2]})
    features = encoder.encode(rows)
    nan = np.nan
    np.testing.assert_array_equal(features.values.T, [[0, 1, 2, nan, nan], [1, nan, nan, nan, 2]])
    assert features.levels.tolist() == [3, 0]
    assert features.values.dtype == np.float32
    assert features.values.flags.c_contiguous


def test_date_parts_match_the_calendar():
    when = pd.Series(pd.date_range("1965-12-25", periods=300, freq="1777h"))
    encoder = fit(pd.DataFrame({"t": when}))
    parts = pd.DataFrame(encoder.encode(pd.DataFrame({"t": when})).values, columns=encoder.names)
    assert parts["t (weekday)"].tolist() == when.dt.day_of_week.tolist()
    for name in ("month", "day", "day of year", "hour"):
        assert parts[f"t ({name})"].tolist() == getattr(when.dt, name.replace(" ", "_")).tolist()
    np.testing.assert_allclose(parts["t (hour cos)"], np.cos(when.dt.hour * np.pi / 12), atol=1e-6)
    assert "t (minute)" not in encoder.names
    assert set(encoder.sources) == {"t"}


def test_text_weights_match_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer

    rng = np.random.default_rng(0)
    words = ["great", "greater", "awful", "parcel", "late", "lately", "tasty"]
    texts = [" ".join(rng.choice(words, 7)) for _ in range(60)]
    ours = fit(pd.DataFrame({"t": texts})).encode(pd.DataFrame({"t": texts})).text
    references = [
        TfidfVectorizer(min_df=2, sublinear_tf=True, **kind).fit_transform(texts)
        for kind in ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (3, 5)})
    ]
    similarity = sum((matrix @ matrix.T).toarray() for matrix in references) / 2
    np.testing.assert_allclose((ours @ ours.T).toarray(), similarity, atol=1e-5)
    assert ours.dtype == np.float32


def test_drift(table):
    encoder, new = fit(table[:400]), table[400:]
    assert drift(encoder, new) == []
    for change, message in [
        ({"size": new["size"] * 100}, "'size' is outside its training range"),
        ({"visits": new["visits"] // 3}, "'visits' has shifted"),
        ({"colour": "mauve"}, "never seen in training in 100% of rows: 'mauve'"),
        ({"day": None}, "'day' is missing in 100%"),
    ]:
        [warning] = drift(encoder, new.assign(**change))
        assert message in warning


def test_tables_without_text_load_neither_scipy_nor_scikit_learn():
    script = """
import sys
from automl.tasks.dataset import ColumnOptions, prepare, read_table
prepare(read_table("penguins"), ColumnOptions(target="species"))
sys.exit("scipy" in sys.modules or "sklearn" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_labels_of_under_three_rows_share_a_code_with_unseen_ones():
    table = pd.DataFrame({"c": ["red"] * 40 + ["blue"] * 3 + ["Ann", "Ann", "Bob", "RED", None]})
    encoder = fit(table)
    rows = pd.DataFrame({"c": ["red", "RED", "blue", "Ann", "Bob", "Cy", None]})
    np.testing.assert_array_equal(encoder.encode(rows).values[:, 0], [0, 0, 1, 2, 2, 2, np.nan])
    assert encoder.encoders[0].levels == ["red", "blue"]
    assert drift(encoder, table) == []
    [warning] = drift(encoder, table.assign(c="Cy"))
    assert "rare or never seen in training in 100% of rows: 'Cy'" in warning


@pytest.mark.parametrize(
    ("first", "span", "step"),
    [(1.7e9, 1e7, 1), (1e9, 7e8, 1), (1.5e12, 2e11, 1), (4e14, 1e6, 1), (48.85, 0.1, 1e-7)],
)
def test_small_differences_between_large_numbers_survive(first, span, step):
    random = np.random.default_rng(0)
    start, steps = first + random.uniform(0, span, 300), random.integers(1, 60, 300)
    encoder = fit(table := pd.DataFrame({"a": start, "b": start + step * steps}))
    assert encoder.names == ["a", "b", "b - a"]
    np.testing.assert_allclose(encoder.encode(table).values[:, 2], step * steps, rtol=1e-5)
    assert encoder.without(["a"]).names == ["b"]


def test_seconds_between_dates_survive_in_any_zone():
    start = pd.Series(pd.date_range("2001-01-01", periods=300, freq="777h", tz="Europe/Paris"))
    seconds = np.arange(300) % 59
    end = (start + pd.to_timedelta(seconds, "s")).dt.tz_convert("UTC")
    table = pd.DataFrame({"start": start, "end": end})
    np.testing.assert_array_equal(fit(table).encode(table).values[:, -1], seconds)


def test_a_large_offset_is_taken_off_and_warnings_put_it_back():
    table = pd.DataFrame({"at": 1_700_000_000 + np.arange(101)})
    encoder = fit(table)
    assert np.diff(encoder.encode(table).values[:, 0]).tolist() == [1] * 100
    assert drift(encoder, table) == []
    assert "range, 1700000000 to 1700000100, in 100%" in drift(encoder, table + 500)[0]


def test_ordinary_numbers_are_encoded_as_they_are():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "pressure": random.normal(1013, 8, 500),
            "revenue": random.lognormal(19, 1, 500).round(),
            "year": random.integers(2019, 2022, 500),
            "latitude": random.normal(47.5, 0.01, 500).round(4),
        }
    )
    table["later"] = table["pressure"] + random.normal(size=500)
    np.testing.assert_array_equal(fit(table).encode(table).values, table.to_numpy(np.float32))
