import importlib
import io
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import automl
from automl import export_model
from automl.errors import StorageError
from automl.storage import migrations
from automl.storage.archive import Component, read_archive, write_archive
from automl.storage.registry import CLASSES, tag_of
from automl.storage.snapshot import restore_job
from tests.storage.make_fixtures import FIXTURES, SCHEMA, lacks, schema, unversioned_changes

STORED = sorted(FIXTURES.glob("*/*/"))


def same_predictions(model, folder, name):
    scored = model.predict_table(folder / "rows.csv")
    found = pd.read_csv(io.StringIO(scored.to_csv(index=False)))
    # Processors round the 8-bit arithmetic of sentence embeddings differently.
    rtol = 1e-2 if folder.name == "sentences" else 1e-4
    pd.testing.assert_frame_equal(found, pd.read_csv(folder / f"{name}.csv"), rtol=rtol, atol=1e-6)


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("manifest.json").decode()


def test_the_predictions_of_every_class_and_family_of_format_1_are_pinned():
    models = "".join(map(manifest_of, FIXTURES.glob("format-1/**/*.automl")))
    assert set(re.findall(r'"\$part": "(.+?)"', models)) == migrations.FORMAT_1_TAGS.keys()
    assert set(migrations.FORMAT_1_TAGS.values()) <= CLASSES.keys() | migrations.REPLACED.keys()
    assert set(re.findall(r'"family": "(.+?)"', models)) >= {
        *("baseline", "linear", "naive_bayes", "nearest_neighbours", "svm", "kernel_ridge"),
        *("decision_tree", "random_forest", "extra_trees", "lightgbm", "catboost", "xgboost"),
        *("neural_network", "kmeans", "hierarchical", "gaussian_mixture", "naive", "drift"),
        *("seasonal_naive", "average", "theta", "ets", "croston", "arima", "regression", "chronos"),
    }


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_models_and_runs_still_work(folder, tmp_path):
    if lacks(folder.name):
        pytest.skip(f"needs {lacks(folder.name)}")
    trust = folder.name == "custom"
    for file in folder.rglob("*.automl"):
        same_predictions(automl.load(file, trust), folder, file.stem)
    run = automl.Run(shutil.copytree(folder / "run", tmp_path / "run"), trust)
    saved = run.model.metadata
    assert run.candidate(restore_job(run.folder, {}, trust)).record.score == pytest.approx(
        saved.score
    )
    export_model(run, tmp_path / "best.automl", trust=trust)
    if run.summary.stopped:
        same_predictions(automl.load(tmp_path / "best.automl", trust), folder, "model")
    trial = run.leaderboard.query("family != 'ensemble'")["model"].iloc[0]
    export_model(run, tmp_path / "trial.automl", model=trial, trust=trust)
    assert automl.load(tmp_path / "trial.automl", trust).metadata.name == trial
    resumed = automl.resume(run, max_trials=1, workers=1, quiet=True, trust=trust)
    assert trial in set(resumed.leaderboard["model"]) and resumed.summary.stopped
    gain = resumed.model.metadata.score - saved.score
    assert gain >= 0 if run.info.greater_is_better else gain <= 0
    assert not [*run.path.rglob(".partial-*")]


def test_no_stored_class_changes_without_a_new_version():
    committed, current = json.loads(SCHEMA.read_text()), schema()
    assert not unversioned_changes(committed, current), "see docs/model-file.md"
    assert committed == current, "run python -m tests.storage.make_fixtures"


def test_a_changed_field_needs_a_new_version():
    old = {"tag": {"version": 1, "fields": {"size": "int"}}}
    assert unversioned_changes(old, {}) == ["tag"]
    assert unversioned_changes(old, {"tag": {"version": 1, "fields": {"size": "str"}}}) == ["tag"]
    assert not unversioned_changes(old, {"tag": {"version": 2, "fields": {}}, "new": old["tag"]})


def test_every_class_that_could_be_stored_has_a_tag():
    def leaves(kind):
        below = [each for each in kind.__subclasses__() if each.__module__.startswith("automl.")]
        return [leaf for each in below for leaf in leaves(each)] or [kind]

    for module in pkgutil.walk_packages(automl.__path__, "automl."):
        source = Path(importlib.util.find_spec(module.name).origin).read_text()
        if re.search(r"@dataclass.*\nclass \w+\(", source) and "import ray" not in source:
            importlib.import_module(module.name)
    assert len({tag_of(kind) for kind in leaves(Component)}) > len(CLASSES) - 5


def test_a_class_without_a_tag_is_refused_with_the_line_to_add():
    @dataclass
    class Stranger(Component):
        size: int

    with pytest.raises(TypeError, match=r"Stranger cannot be stored until it has a tag\. Add"):
        write_archive(io.BytesIO(), {"it": Stranger(1)})


def test_moving_and_renaming_a_stored_class_breaks_no_file(runs, tmp_path):
    module, name = CLASSES["conformal_intervals"][1].split(":")
    package = Path(shutil.copytree(automl.__path__[0], tmp_path / "automl"))
    (package / f"{module.replace('.', '/')}.py").rename(package / "elsewhere.py")
    for file in set(package.rglob("*.py")) - {package / "storage" / "migrations.py"}:
        text = re.sub(rf'(?<=[."]){module}\b', "elsewhere", file.read_text())
        file.write_text(re.sub(rf"\b{name}\b", "Renamed", text))
    program = (
        "import automl, sys; model = automl.load(sys.argv[1]);"
        "print(type(model.intervals), model.predict_table(sys.argv[2])['upper'].tolist())"
    )
    old = FIXTURES / "format-1" / "regression"
    for run in (old / "run", runs("regression").path):
        command = [sys.executable, "-c", program, run, old / "rows.csv"]
        kind, upper = subprocess.check_output(command, cwd=tmp_path, text=True).split("> ")
        assert "automl.elsewhere.Renamed" in kind
        expected = automl.load(run).predict_table(old / "rows.csv")["upper"]
        assert json.loads(upper) == pytest.approx(expected.tolist())


@dataclass
class Sample(Component):
    width: int
    depth: int


def test_migrations_apply_in_order_to_what_was_stored_before_them(monkeypatch):
    monkeypatch.setitem(CLASSES, "sample", (3, "storage.archive:Sample"))
    monkeypatch.setattr("automl.storage.archive.Sample", Sample, raising=False)
    monkeypatch.setitem(migrations.FORMAT_1_TAGS, "old:Name", "sample")
    steps = [
        (["sample"], 1, migrations.rename("a", "b")),
        (["sample"], 2, migrations.rename("b", "width")),
        (["sample"], 3, migrations.add(depth=7)),
        (["other"], 3, migrations.rename("width", "height")),
    ]
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    stored = [
        {"$part": "old:Name", "a": 0},
        {"$type": "sample", "$version": 1, "b": 1},
        {"$type": "sample", "$version": 2, "width": 2},
        {"$type": "sample", "$version": 3, "width": 3, "depth": 9},
    ]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 2, "all": stored}))
    expected = [Sample(0, 7), Sample(1, 7), Sample(2, 7), Sample(3, 9)]
    assert read_archive(file, "all")["all"] == expected


def test_run_records_are_migrated_and_read_tolerantly(monkeypatch, tmp_path):
    run = automl.Run(shutil.copytree(FIXTURES / "format-1" / "killed" / "run", tmp_path / "run"))
    info, records, journal = run.info, run.records, run.folder.journal.path
    for file, old in [(journal, '"fold_scores"'), (run.folder.info_file, '"validation"')]:
        file.write_text(file.read_text().replace(old, '"unknown": 1, "earlier_name"'))
    steps = [
        (["trial_record"], 1, migrations.rename("earlier_name", "fold_scores")),
        (["run"], 1, migrations.rename("earlier_name", "validation")),
    ]
    monkeypatch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS + steps)
    with journal.open("a") as file:
        file.write('[]\n{"event": "other"}\n{"event": "trial"}\n{"event": "saved", "entr\n')
    assert automl.Run(run).info == info
    assert [each.fold_scores for each in run.records] == [each.fold_scores for each in records]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run.json", r'"format_version": \d+', '"format_version": 99'),
        ("run.json", r'"version": \d+', '"version": 99'),
        ("run.json", '"folds"', '"a_later_option"'),
        ("journal.jsonl", r'"version": \d+', '"version": 99'),
    ],
)
def test_a_newer_run_asks_for_an_upgrade(runs, tmp_path, file, old, new):
    path = shutil.copytree(runs("binary"), tmp_path / "run") / file
    path.write_text(re.sub(old, new, path.read_text(), count=1))
    with pytest.raises(StorageError, match=r"from a newer release.*Upgrade"):
        automl.resume(path.parent, max_trials=1, workers=1)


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


def test_the_file_is_json_and_arrays(entries, tmp_path):
    assert {Path(name).suffix for name in entries} == {".json", ".npy"}
    manifest = json.loads(entries["manifest.json"])
    families = {name.rpartition("_")[0] for name in manifest["members_with_training_rows"]}
    assert families == {"nearest_neighbours"}
    assert load(entries, tmp_path, zipfile.ZIP_DEFLATED).metadata.name == "weighted_vote"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r'"format_version": \d+', '"format_version": 99', "Upgrade"),
        ('"ensemble", ', '"a_later_tag", ', "'a_later_tag' version 1. Upgrade"),
        (r'"\$version": \d+', '"$version": 99', "'classifier' version 99. Upgrade"),
        (r'"\$type": "ensemble"', '"$part": "os:system"', "not a part"),
        ('"ensemble", ', '"trial_record", ', "not a part"),
        (r'"threshold": [\d.]+', '"threshold": "high"', "classifier.threshold"),
        ('"rule": "mean", "members"', '"rule": "max", "members"', "ensemble.rule"),
        (r'"weight": [\d.]+', '"weight": 7', "weights"),
        (r'"inverse_temperature": [\d.]+', '"inverse_temperature": 9', "predicts differently"),
        (r'"levels": \["', '"levels": [3, "', "category_encoder.levels"),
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
    at = whole.index(b".npy") + 40  # in an array's compressed bytes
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
    manifest["model"]["inverse_temperature"] = 9
    with pytest.raises(StorageError, match=r"'numpy': '1\.0'"):
        load(entries | {"manifest.json": json.dumps(manifest)}, tmp_path)


def test_a_booster_of_format_1_that_loops_is_refused(tmp_path):
    with zipfile.ZipFile(FIXTURES / "format-1" / "regression" / "every-family.automl") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    name = next(name for name in entries if name.endswith(".bin"))
    looping = re.sub(rb"left_child=\d", b"left_child=0", entries[name])
    with pytest.raises(StorageError, match="tree is malformed"):
        load(entries | {name: looping}, tmp_path)
