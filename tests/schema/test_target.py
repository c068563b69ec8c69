from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from automl.errors import AutoMLError, DataError
from automl.schema.target import Target
from automl.settings import ColumnOptions

RNG = np.random.default_rng(0)


def infer(cells, **options):
    table = cells if isinstance(cells, pd.DataFrame) else pd.DataFrame({"y": cells})
    return Target.infer(table, ColumnOptions(target="y", **options))


@pytest.mark.parametrize("labels", [[False, True], [-1, 1], ["0", "1"], [0.0, 1.0], ["NA", "US"]])
def test_labels_come_back_as_given(labels):
    target = infer(labels[::-1] * 5)
    assert repr(target.labels(np.array([0, 1])).tolist()) == repr(labels)
    assert target.positive == 1


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("1 0 ? 1.0", [0, 1]),
        ("TRUE FALSE NA", [False, True]),
        ("10 9 2 2 9 10 2 9 10", [2, 9, 10]),
        ("01 02", ["01", "02"]),
        ("Yes no yes", ["Yes", "no"]),
    ],
)
def test_labels_from_a_text_file(read, cells, classes):
    table = read("x,y\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    assert repr(infer(table).classes) == repr(classes)


@pytest.mark.parametrize(
    ("values", "is_classes"),
    [
        (RNG.choice([0, 2, 4], 300), True),
        (RNG.integers(1, 6, 300), True),
        (RNG.integers(0, 26, 3000), True),
        (RNG.binomial(8, 0.5, 2000), False),
        (RNG.poisson(1.2, 2000), False),
        (RNG.poisson(10, 2000), False),
        (RNG.choice([0.5, 1.5, 2.5], 300), False),
        ([3, 9, 14, 20, 31], False),
    ],
)
def test_task_inference(values, is_classes):
    assert (infer(values).classes is not None) == is_classes
    assert infer(values, task="regression").classes is None


def test_positive_class():
    assert infer(["Yes", "no"]).positive == 0
    assert infer([0, 1], positive_class="0").positive == 0
    assert infer([True, False], positive_class=False).positive == 0


def test_encoding_accepts_other_spellings_and_names_strangers():
    codes = infer([True, False]).encode(pd.DataFrame({"y": ["1", "FALSE", None, "?"]}))
    np.testing.assert_array_equal(codes, [1, 0, np.nan, np.nan])
    with pytest.raises(DataError, match=r"never saw: 'low\.'.*knows 'high', 'low'"):
        infer(["low", "high"]).encode(pd.DataFrame({"y": ["low.", "high"]}))


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (pd.DataFrame({"Y": [1]}), {}, "Target 'y' is not a column of the table. Did you mean 'Y'"),
        (["a", "a", None], {}, "only one class"),
        ([None, None], {}, "no values"),
        ([f"k{i}" for i in range(50)], {}, "like an identifier"),
        ([f"k{i % 1001}" for i in range(5000)], {}, "1,001 classes"),
        (["1.5", "2.5", "ask"], {"task": "regression"}, "should hold numbers, but has 'ask'"),
        ([*map(str, range(99)), "ask"], {}, "should hold numbers, but has 'ask'"),
        (["a", "b"], {"positive_class": "c"}, "Choose from: 'a', 'b'"),
        (pd.date_range("2020", periods=3), {}, "holds dates"),
    ],
)
def test_mistakes_are_named(cells, options, message):
    with pytest.raises(AutoMLError, match=message):
        infer(cells, **options)


def test_a_target_of_times_keeps_its_unit():
    table = pd.DataFrame({"y": ["55:30", "58:15", "1:03:30"]})
    target = Target.infer(table, ColumnOptions(target="y"))
    assert target.encode(pd.DataFrame({"y": ["1:30:00", "1:15:00"]})).tolist() == [90, 75]


def test_long_decimal_classes_stay_apart():
    table = pd.DataFrame({"y": [Decimal(2**60 + i % 3) for i in range(30)]})
    target = Target.infer(table, ColumnOptions(target="y"))
    assert target.classes == [str(2**60 + i) for i in range(3)]
    assert target.encode(table).tolist() == [0, 1, 2] * 10
