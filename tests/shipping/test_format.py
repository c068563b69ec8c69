import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automl
from automl import export_model
from automl.errors import StorageError
from automl.model.booster_text import read_booster

FIXTURES = Path(__file__).parent / "fixtures"
STORED = sorted(FIXTURES.glob("*/*/"))


def same_predictions(model, folder, name):
    scored = model.predict_table(folder / "rows.csv")
    found = pd.read_csv(io.StringIO(scored.to_csv(index=False)))
    pd.testing.assert_frame_equal(found, pd.read_csv(folder / f"{name}.csv"), rtol=1e-4, atol=1e-6)


def test_there_is_a_stored_run_of_each_task():
    assert {"classification", "regression", "forecasting"} <= {folder.name for folder in STORED}


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_models_and_runs_still_work(folder, tmp_path):
    for file in folder.rglob("*.automl"):
        same_predictions(automl.load(file), folder, file.stem)
    run = automl.Run(shutil.copytree(folder / "run", tmp_path / "run"))
    trial = run.leaderboard.query("family != 'ensemble'")["model"].iloc[0]
    export_model(run, tmp_path / "trial.automl", model=trial)
    assert automl.load(tmp_path / "trial.automl").card.name == trial
    resumed = automl.resume(run, max_trials=1, workers=1, quiet=True)
    assert trial in set(resumed.leaderboard["model"])


@pytest.fixture(scope="module")
def entries(runs, tmp_path_factory):
    path = tmp_path_factory.mktemp("format") / "all.automl"
    export_model(runs("binary"), path, model="weighted_vote")
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def load(entries, tmp_path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(tmp_path / "m.automl", "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return automl.load(tmp_path / "m.automl")


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def array_named(entries, field):
    return re.search(rf'"{field}": {{"\$array": "(.+?)"'.encode(), entries["manifest.json"])[
        1
    ].decode()


def test_the_file_is_json_arrays_and_booster_text(entries, tmp_path):
    assert {Path(name).suffix for name in entries} == {".json", ".npy", ".bin"}
    manifest = json.loads(entries["manifest.json"])
    families = {name.rpartition("_")[0] for name in manifest["members_with_training_rows"]}
    assert families == {"svm", "kernel_ridge", "nearest_neighbours"}
    assert load(entries, tmp_path, zipfile.ZIP_DEFLATED).card.name == "weighted_vote"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r'"format_version": \d+', '"format_version": 99', "Upgrade"),
        ("model.vote:Vote", "os:system", "not a part"),
        ("model.vote:Vote", "model.file:Path", "not a part"),
        (r'"threshold": [\d.]+', '"threshold": "high"', "Classifier.threshold"),
        ('"rule": "mean", "members"', '"rule": "max", "members"', "Vote.rule"),
        (r'"weight": [\d.]+', '"weight": 7', "weights"),
        (r'"power": [\d.]+', '"power": 9', "predicts differently"),
        (r'"levels": \["', '"levels": [3, "', "CategoryCoding.levels"),
    ],
)
def test_an_edited_manifest_is_refused(entries, tmp_path, old, new, message):
    edited, count = re.subn(old, new, entries["manifest.json"].decode(), count=1)
    assert count
    with pytest.raises(StorageError, match=message):
        load(entries | {"manifest.json": edited}, tmp_path)


def test_bad_arrays_are_refused(entries, tmp_path):
    class Boom:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        huge, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    children = np.load(io.BytesIO(entries[array_named(entries, "children")]))
    children[-1] = 10**6
    for field, content in [
        ("centre", npy(np.array([Boom()]))),
        ("centre", huge.getvalue()),
        ("centre", npy(np.zeros(77))),
        ("children", npy(children)),
        ("children", npy(np.zeros_like(children))),
    ]:
        with pytest.raises(StorageError, match="damaged"):
            load(entries | {array_named(entries, field): content}, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused(entries, runs, tmp_path):
    whole = runs("binary").folder.model_file.read_bytes()
    at = whole.index(b"NUMPY") + 125  # in an array's values
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2], flipped):
        (tmp_path / "m.automl").write_bytes(content)
        with pytest.raises(StorageError, match="damaged or is not an automl file"):
            automl.load(tmp_path / "m.automl")
    with pytest.raises(StorageError, match="would unpack"):
        load(entries | {"filler": bytes(2**28)}, tmp_path, zipfile.ZIP_DEFLATED)


def test_library_drift_names_the_versions(entries, tmp_path):
    manifest = json.loads(entries["manifest.json"])
    manifest["libraries"]["numpy"] = "1.0"
    assert load(entries | {"manifest.json": json.dumps(manifest)}, tmp_path)
    manifest["model"]["power"] = 9
    with pytest.raises(StorageError, match=r"'numpy': '1\.0'"):
        load(entries | {"manifest.json": json.dumps(manifest)}, tmp_path)


def test_a_booster_that_loops_is_refused(entries, tmp_path):
    name = next(name for name in entries if name.endswith(".bin"))
    looping = re.sub(rb"left_child=\d", b"left_child=0", entries[name])
    with pytest.raises(StorageError, match="booster is malformed"):
        load(entries | {name: looping}, tmp_path)


def booster_text():
    random = np.random.default_rng(0)
    x = np.column_stack([random.integers(0, 40, 600), random.normal(size=600)])
    params = {"objective": "multiclass", "num_class": 4, "num_leaves": 4, "verbose": -1}
    params |= {"min_data_per_group": 5, "num_threads": 1}
    data = lightgbm.Dataset(x, x[:, 0] % 2 + (x[:, 1] > 0), categorical_feature=[0])
    return lightgbm.train(params, data, 2).model_to_string().encode(), x


TEXT, ROWS = booster_text()
NUMBERS = [found.span() for found in re.finditer(rb"-?[\d.]+", TEXT[: TEXT.index(b"end of")])]
SLIPS = [b"", b"0", b"1", b"-1", b"9", b"-9", b"1 1", b"999999999", b"1e+999", b"nan", b"x", b"\n"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(NUMBERS), st.sampled_from(SLIPS))
def test_any_booster_that_passes_is_safe_for_lightgbm(span, slip):
    read_booster(TEXT)
    text = TEXT[: span[0]] + slip + TEXT[span[1] :]
    trees = re.findall(rb"(?s)Tree=.*?\n\n\n", text)
    sizes = " ".join(str(len(tree)) for tree in trees).encode()
    text = re.sub(rb"tree_sizes=.*", b"tree_sizes=" + sizes, text)
    try:
        read_booster(text)
        booster = lightgbm.Booster(model_str=text.decode())
    except (ValueError, lightgbm.basic.LightGBMError):
        return
    assert booster.predict(ROWS, num_threads=1).shape == (len(ROWS), 4)
