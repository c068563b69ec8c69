import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.errors import DataError
from automl.schema.columns import Column, Schema
from automl.settings import ColumnOptions, ReadOptions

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


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "date") for name in ["Date", "due date", "date_of_birth", "DateJoined"]),
        *((name, "number") for name in ["sales_to_date", "PaidToDate", "cost at date"]),
        *((name, "number") for name in ["due_date_balance", "date_total", "year-to-date"]),
    ],
)
def test_only_the_name_of_a_date_makes_day_numbers(name, kind):
    assert Schema.infer(pd.DataFrame({name: [45292, 45300, 44000]})).columns[0].type == kind


def replayed(training, new, **options):
    """New cells as a model of the training cells reads them, in a short table and a long one."""
    schema = Schema.infer(pd.DataFrame({"x": training}), ReadOptions(**options))
    short, long = (schema.parse(pd.DataFrame({"x": new * n}))["x"].tolist() for n in (1, 40))
    assert long == short * 40
    return short


def test_censored_values_lie_just_beyond_their_limits():
    cells = ["<0", "<=0,1", "≤ 0,5", "<5", "5", "7,25", "100", "> 100", "≥1.000,0"]
    expected = [-0.01, 0.099, 0.495, 4.95, 5, 7.25, 100, 101, 1010]
    assert parsed(cells).tolist() == pytest.approx(expected)
    assert replayed(["1.5", "9"], ["<1"]) == [0.99]
    assert parsed(["<5 mg/L"] * 50 + [f"{i} mg/L" for i in range(5, 20)])[0] == 4.95


def test_a_column_may_be_nearly_all_censored():
    values = parsed(["<5"] * 20_000 + ["6.5", "8.1", "30"])
    assert values.unique().tolist() == [4.95, 6.5, 8.1, 30]


@pytest.mark.parametrize(
    "labels",
    [
        ["<18", "18-65", ">65"],
        ["<=50K", ">50K"],
        ["<5", ">=5"],
        ["1", "2", "3", ">3"],
        ["F", "N"],
        ["T", "Y"],
        ["F", "N", "T"],
        ["F", "No", "Yes"],
        ["False", "No"],
    ],
)
def test_bands_and_codes_stay_labels(labels):
    assert parsed(labels * 30).str.lower().tolist() == [label.lower() for label in labels] * 30


def test_a_rare_or_new_code_is_not_merged_into_a_boolean():
    assert parsed(["Y", "N"] * 20_000 + ["F"]).nunique() == 3
    assert replayed(["Y", "N", "yes"], ["n", "TRUE", "0"]) == [0, 1, 0]
    with pytest.raises(DataError, match="should hold booleans, but has 'F'"):
        replayed(["Y", "N"], ["F"])


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        (["55:30", "1:03:30"], {"55:30": 55.5, "1:03:30": 63.5, "9:15": 9.25}),
        (["2:30", "4:10", "1:03:30"], {"2:30": 2.5, "2:00:00": 120}),
        (["48:00", "55:30"], {"55:30": 55.5, "1:03:30": 63.5}),
        (["1:15:00", "1:30:00"], {"45:00": 0.75, "1:15:00": 1.25}),
        (["08:30", "17:00", "14:15:00"], {"08:30": 8.5, "01:15:00": 1.25}),
        (["08:30:00", "14:15:00"], {"08:30": 8.5}),
    ],
)
def test_times_have_one_unit_whichever_form_comes_later(training, expected):
    for cell, value in expected.items():
        assert replayed(training, [cell]) == [pytest.approx(value)]


def test_currencies_never_share_a_scale():
    assert replayed(["$5", "USD 7", "9"], ["US$3", "4"]) == [3, 4]
    with pytest.raises(DataError, match=r"mixes the currencies '\$', '¥'. Convert"):
        parsed(["$5"] * 5000 + ["¥700"])
    with pytest.raises(DataError, match=r"amounts in '€', but the model learned .* '\$'"):
        replayed(["$5", "$7"], ["3 EUR"])
    with pytest.raises(DataError, match="'SEK'"):
        replayed([f"{i} SEK" for i in range(20)], ["$3"])


@pytest.mark.parametrize("training", [["01.02.2024", "03.04.2024"], ["01/02/2024", "03/04/2024"]])
@pytest.mark.parametrize(("order", "day"), [("month-first", "05-06"), ("day-first", "06-05")])
def test_the_date_order_option_is_replayed_with_any_mark(training, order, day):
    for cell in ["05.06.2024", "05/06/2024"]:
        assert replayed(training, [cell], date_order=order) == [pd.Timestamp(f"2024-{day}")]


def test_dotted_dates_are_day_first_unless_dotted_ones_showed_otherwise():
    assert replayed(["01.31.2024", "02.01.2024"], ["05.06.2024"])[0].month == 5
    assert replayed(["01/31/2024", "02/01/2024"], ["05.06.2024"])[0].month == 6


@pytest.mark.parametrize("kind", [int, Decimal, lambda n: Decimal(f"{n}.00")])
@pytest.mark.parametrize("step", [1, 10**6])
def test_long_integers_stay_apart(kind, step):
    numbers = [2**60 + i % 4 * step for i in range(40)]
    assert parsed(list(map(kind, numbers))).tolist() == list(map(str, numbers))


def test_times_in_nanoseconds_stay_numbers():
    assert parsed([17 * 10**17 + i * 10**9 for i in range(40)]).dtype == float


@pytest.mark.parametrize("arrange", [np.repeat, np.tile])
def test_repeats_that_a_sample_hides_make_a_category(arrange):
    labels = np.char.add("c", np.arange(600_000).astype(str))
    schema = Schema.infer(pd.DataFrame({"x": arrange(labels, 2)}))
    assert schema.columns[0].type == "category"
    assert (
        Schema.infer(pd.DataFrame({"x": [*labels, *labels[:9000]]})).columns[0].type == "identifier"
    )


def test_columns_of_format_1_read_as_they_did():
    def old(column, cells):
        return Schema([column]).parse(pd.DataFrame({"x": cells}))["x"].tolist()

    cells = ["<5", "55:30", "1:30:00", "$2", "¥3", "F", "N"]
    values = old(Column("x", "number", lenient=True), cells)
    np.testing.assert_array_equal(values, [NAN, 55.5, 1.5, 2, 3, 0, 0])
    for rows in (1, 40):
        assert old(Column("x", "category"), [Decimal(2**60 + 1)] * rows) == [str(2**60)] * rows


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
