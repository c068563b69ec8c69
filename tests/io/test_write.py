import csv
import io

import numpy as np
import pandas as pd
import pytest

from automl.errors import SettingsError
from automl.io.read import read_table
from automl.io.write import write_table
from automl.schema.columns import Schema


def test_formulas_are_defused_while_numbers_and_labels_survive(capsys):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =x", "\t=x"]
    harmless = ["-1", "+2.5", "-1,5", "-1e-3", "-5%", "<=50K", "-", 'a "b",\nc', "a;=b"]
    write_table([pd.DataFrame({"=name": formulas + harmless, "n": -1})], None)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert [row[0] for row in rows] == ["'=name", *(f"'{cell}" for cell in formulas), *harmless]
    assert rows[1][1] == "-1"


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.jsonl"])
def test_every_format_reads_back_the_same(honest, tmp_path, name):
    table = honest.assign(
        exact=np.random.default_rng(0).random(len(honest)),
        colour=honest["colour"].where(honest["member"]).astype("category"),
    )
    write_table([table[:100], table[100:100], table[100:]], tmp_path / name)
    schema = Schema.infer(table)
    back = schema.parse(read_table(tmp_path / name))
    pd.testing.assert_frame_equal(back, schema.parse(table), check_exact=True)


def test_a_failure_leaves_the_old_file(honest, tmp_path):
    def frames():
        yield honest
        raise KeyboardInterrupt

    (out := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(SettingsError, match=r"'\.parquet'"):
        write_table([honest], tmp_path / "out.doc")
