import pytest

import automl
from tests.series import forecaster, sales


def test_both_forecasters_are_scored_from_the_history_before_the_test_rows():
    table = sales()
    test = table[table.date > "2023-05-14"]
    old = forecaster(table[table.date < "2023-04-01"])
    old.metadata.settings = {"target": "units", "horizon": 7, "id_columns": ["store"]}
    result = automl.retrain(old, table, test=test)
    error = table.groupby("store").units.diff(7)[test.index].abs().mean()
    scores = result.comparison.set_index("metric").loc["mae"]
    assert [scores.old, scores.new] == pytest.approx([error, error])
    assert any("28 rows" in note for note in result.notes)
