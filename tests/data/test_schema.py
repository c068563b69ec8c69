import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.data.schema import Schema
from automl.errors import DataError
from automl.settings.columns import ColumnOptions
from automl.settings.reading import ReadOptions

NAN = np.nan


def parsed(cells, **options):
    table, options = pd.DataFrame({"x": cells}), ColumnOptions(**options)
    return Schema.infer(table, options, options.types).parse(table, options)["x"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " 2 ", "?", "NA", "", "-1e3"], [1.5, 2, NAN, NAN, NAN, -1000]),
        (["1,5", "1.234", "1.234,5"], [1.5, 1234, 1234.5]),
        (["1.5", "1,234", "12,34,567"], [1.5, 1234, 1234567]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1 234,5", "1\u00a0000", "2'500.5"], [1234.5, 1000, 2500.5]),
        (["$1,200", "-$5", "($7)", "$-2"], [1200, -5, -7, -2]),
        (["3,50 €", "EUR 4", "\u22122", "5-"], [3.5, 4, -2, -5]),
        (["\uff11\uff12", "3"], [12, 3]),
        (["12.5%", "7 %"], [0.125, 0.07]),
        (["08:30", "1:15 PM", "12:00:00 AM"], [8.5, 13.25, 0]),
        (["Yes", "no", "?", "TRUE", "FALSCH"], [1, 0, NAN, 1, 0]),
        ([1.234, "2,5", None], [1.234, 2.5, NAN]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(parsed(cells), expected)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=40, unique=True),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_amounts_survive_any_locale(cents, marks):
    cells = [f"{n / 100:,.2f}".translate(str.maketrans(",.", marks)) for n in cents]
    assert parsed(cells).tolist() == [n / 100 for n in cents]


def test_an_ambiguous_mark_follows_other_columns_or_an_option_or_is_refused(read):
    table = read("a;b\n1.234;0,5\n2.500;1,5\n")
    assert Schema.infer(table).parse(table)["a"].tolist() == [1234, 2500]
    table = read("a;b\n1.234;x\n2.500;y\n")
    with pytest.raises(DataError, match=r"'a' holds '1\.234'.*--decimal"):
        Schema.infer(table)
    assert Schema.infer(table, ReadOptions(decimal=",")).parse(table)["a"].tolist() == [1234, 2500]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%d-%b-%y",
        "%d-%b-%Y",
        "%d %B %Y",
        "%b %d, %Y",
        "%A, %B %d, %Y",
        "%Y-%m",
        "%b %Y",
        "%b-%y",
        "%m/%Y",
        "%Y-%m-%dT%H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H.%M.%S",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_dates(form):
    moments = [datetime.datetime(1999, 5, 4, 15, 6, 7), datetime.datetime(2024, 1, 31, 0, 30)]
    cells = [moment.strftime(form) for moment in moments]
    result = parsed([*cells, "NA"])
    assert result[:2].tolist() == [datetime.datetime.strptime(cell, form) for cell in cells]
    assert pd.isna(result[2])


def test_offsets_are_kept_and_mixed_ones_become_utc():
    same = parsed(["2024-03-01T10:00:00+05:30", "2024-03-02T10:00:00+05:30"])
    assert same[0].isoformat() == "2024-03-01T10:00:00+05:30"
    mixed = parsed(["2024-03-01 10:00+01:00", "2024-07-01 10:00-00:30", "2024-08-01T10:00Z"])
    assert mixed.dt.strftime("%H:%M %Z").tolist() == ["09:00 UTC", "10:30 UTC", "10:00 UTC"]


def test_an_ambiguous_date_order_is_refused_then_remembered():
    table = pd.DataFrame({"x": ["01/02/2024", "03/04/2024"]})
    with pytest.raises(DataError, match=r"'01/02/2024'.*--date-order"):
        Schema.infer(table)
    schema = Schema.infer(table, ReadOptions(date_order="day-first"))
    assert schema.parse(table[:1])["x"][0] == pd.Timestamp("2024-02-01")
    american = pd.DataFrame({"x": ["01/02/2024", "01/31/2024"]})
    assert schema.parse(american)["x"][0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize("cell", ["13/01/2024", "02/30/2024", "2024-13-01", "soon", "12"])
def test_an_impossible_date_is_not_bent_into_a_possible_one(cell):
    options = ReadOptions(date_order="month-first")
    schema = Schema.infer(pd.DataFrame({"x": ["01/20/2024", "01/21/2024"]}))
    with pytest.raises(DataError, match=cell):
        schema.parse(pd.DataFrame({"x": [cell]}), options)


def test_types():
    rows = range(100)
    expected = {
        "age": ("number", [20 + i % 40 for i in rows]),
        "salary": ("number", [1000 + 37 * i for i in rows]),
        "step": ("number", list(rows)),
        "paid": ("number", [1000 + 37 * i for i in rows]),
        "CustomerID": ("identifier", [1000 + 37 * i for i in rows]),
        "Unnamed: 0": ("identifier", list(rows)),
        "mail": ("identifier", [f"p{i}@example.com" for i in rows]),
        "store_id": ("category", [i % 9 for i in rows]),
        "area": ("category", [f"0{i % 9}1" for i in rows]),
        "doors": ("category", ["5+" if i == 0 else str(i % 3) for i in rows]),
        "coupon": ("category", ["used" if i % 2 else None for i in rows]),
        "ok": ("boolean", ["Y" if i % 2 else "N" for i in rows]),
        "note": ("text", [f"the parcel came {i} days late" for i in rows]),
        "same": ("constant", ["x"] * 100),
        "blank": ("constant", [None] * 100),
    }
    schema = Schema.infer(pd.DataFrame({name: cells for name, (_, cells) in expected.items()}))
    assert {c.name: c.type for c in schema.columns} == {n: t for n, (t, _) in expected.items()}


def test_labels_have_one_spelling_and_keep_their_zeros():
    cells = [1, 1.0, "1", " 1.0", "01", "NA", "None", "TRUE", True, "e\u0301", ""]
    expected = ["1", "1", "1", "1", "01", "NA", "None", "true", "true", "é", "-"]
    assert parsed(cells, types="x=category").fillna("-").tolist() == expected
    as_text = pd.Series(map(str, cells), dtype="str")
    assert parsed(as_text, types="x=category").fillna("-").tolist() == expected


def test_stray_text_is_missing_only_where_training_had_some():
    numbers = [str(i) for i in range(5000)]
    assert parsed([*numbers, "ask"]).isna().sum() == 1
    with pytest.raises(DataError, match=r"'x' should hold numbers.*'ask'"):
        Schema.infer(pd.DataFrame({"x": numbers})).parse(pd.DataFrame({"x": ["ask"]}))


def test_one_unit_throughout_is_read_and_another_is_refused():
    table = pd.DataFrame({"x": [f"{i},5 kg" for i in range(50)]})
    schema = Schema.infer(table)
    assert schema.parse(table)["x"].tolist() == [i + 0.5 for i in range(50)]
    assert schema.parse(pd.DataFrame({"x": ["3kg", 4]}))["x"].tolist() == [3, 4]
    with pytest.raises(DataError, match="'3 lb'"):
        schema.parse(pd.DataFrame({"x": ["3 lb"]}))


def test_a_spreadsheets_day_numbers_are_dates_under_such_a_name():
    table = pd.DataFrame({"OrderDate": [45292, 45292.5], "salary": [45292, 45293]})
    result = Schema.infer(table).parse(table)
    assert result.iloc[1].tolist() == [pd.Timestamp("2024-01-01 12:00"), 45293]


def test_numbers_that_mean_missing():
    np.testing.assert_array_equal(parsed(["1", "-200,0", "3"], missing="-200"), [1, NAN, 3])


def test_mistakes_are_named():
    table = pd.DataFrame({"size": [1, 2], "kind": ["a", "b"]})
    with pytest.raises(DataError, match="Did you mean 'size'"):
        Schema.infer(table, types={"sise": "number"})
    with pytest.raises(DataError, match="'kind' cannot be read as numbers"):
        Schema.infer(table, types={"kind": "number"})
    with pytest.raises(DataError, match="lacks columns 'size', 'kind'"):
        Schema.infer(table).parse(pd.DataFrame({"other": [1]}))
