"""A run folder meets damage, full disks, moves, strangers and other threads."""

import errno
import io
import json
import os
import shutil
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from sklearn.metrics import mean_squared_error

import automl
from automl.errors import SearchError, StorageError
from automl.runtime import ignoring_warnings
from automl.settings import Settings
from automl.storage.registry import CALLER_SETTINGS, STORED_SETTINGS
from tests import customers as tables

QUICK = {"workers": 1, "quiet": True}
TABLE = tables.labelled("regression", 120)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and limits")


def sweep(out, table=TABLE, **options):
    defaults = {"target": "y", "folds": 2, "max_trials": 2, "families": "linear"}
    return automl.sweep(table, out=out, **QUICK | defaults | options)


def scoring(action):
    """Options for a metric that calls `action` whenever it scores."""

    def error(actual, predicted):
        action()
        return mean_squared_error(actual, predicted)

    return {"metric": error}


@pytest.fixture
def run(runs, tmp_path):
    return automl.Run(shutil.copytree(runs("binary"), tmp_path / "run"))


def test_resume_without_trials_keeps_the_better_model(run, command):
    model, score = run.folder.model_file.read_bytes(), run.model.metadata.score
    predictions = run.folder.out_of_fold_file.read_bytes()
    shutil.rmtree(run.folder.trials_folder)
    status, out, _ = command("resume", run.path, "--max-trials", 1, "--workers", 1)
    assert status == 0 and f"saved earlier is kept: its roc_auc is {score:.5g}" in out
    assert run.folder.model_file.read_bytes() == model
    assert run.folder.out_of_fold_file.read_bytes() == predictions
    assert run.leaderboard.query("selected")["score"].item() == score
    with pytest.raises(StorageError, match="has lost"):
        run.out_of_fold()

    run.folder.journal.path.unlink()
    assert automl.resume(run, max_trials=1, **QUICK).model.metadata.score == score
    assert run.folder.model_file.read_bytes() == model


def test_a_worse_search_leaves_the_model_and_its_validation_predictions(tmp_path, monkeypatch):
    monkeypatch.setattr("automl.search.candidates.MIN_CANDIDATES", 3)
    monkeypatch.setattr("automl.search.candidates.MAX_CANDIDATES", 3)
    monkeypatch.setattr("automl.search.loop.CHECKPOINT_SECONDS", 0)
    space = {"linear": {"penalty": [300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3]}}
    run = sweep(tmp_path, space=space, **scoring(lambda: None))
    model = run.folder.model_file.read_bytes()

    def error(actual, predicted):  # every model now scores worse than the saved one did
        return 100 * mean_squared_error(actual, predicted)

    before = pd.read_csv(run.folder.out_of_fold_file)
    resumed = automl.resume(run, max_trials=5, metric=error, **QUICK)
    assert run.folder.model_file.read_bytes() == model and "is kept" in resumed.summary.notes[-1]
    assert sum(record.number > 0 for record in resumed.records) == 7
    pd.testing.assert_frame_equal(pd.read_csv(run.folder.out_of_fold_file), before)


def test_a_better_search_replaces_the_model(tmp_path):
    run = sweep(tmp_path, space={"linear": {"penalty": [300.0, 1.0]}}, max_trials=1)
    automl.resume(run, max_trials=1, **QUICK)
    assert automl.load(tmp_path).metadata.score < 0.9 * run.model.metadata.score
    assert not any("kept" in note for note in run.summary.notes)


def test_a_damaged_model_is_replaced(run, capfd):
    run.folder.model_file.write_bytes(b"torn")
    automl.resume(run, max_trials=1, **QUICK)
    assert "model.automl is damaged" in capfd.readouterr().err
    assert automl.load(run).metadata.score > 0.9


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("npy", lambda content: content[:1000]),
        ("npy", lambda content: b""),
        ("npy", lambda content: npy(np.zeros((7, 2)))),
        ("npy", lambda content: npy(np.zeros((300, 3)))),
        ("npy", lambda content: npy(np.full((300, 2), np.nan))),
        ("zip", lambda content: content[:1000]),
        ("zip", lambda content: b""),
        ("zip", lambda content: content[:100] + bytes(50) + content[150:]),
    ],
)
def test_a_damaged_trial_is_named_and_passed_over(run, command, tmp_path, suffix, damage):
    name = run.model.ensemble.members[0].name
    file = run.folder.trials_folder / f"{name}.{suffix}"
    intact = run.out_of_fold()
    file.write_bytes(damage(file.read_bytes()))
    try:
        pd.testing.assert_frame_equal(run.out_of_fold(), intact)
    except StorageError as error:
        assert file.name in str(error)
    for row in (name, "weighted_vote"):
        assert command("export", run.path, "--model", row, "--out", tmp_path / row)[0] == 0
        members = {member.name for member in automl.load(tmp_path / row).ensemble.members}
        assert (name in members) == (row == name)  # asked for by name, it is fitted again
    status, _, errors = command("resume", run.path, "--max-trials", 1, "--workers", 1, "--quiet")
    assert status == 0 and f"{file} is damaged" in errors
    assert automl.load(run).metadata.score >= run.model.metadata.score


@posix_only
@pytest.mark.parametrize("fate", ["moved", "deleted", "moved while writing"])
def test_a_folder_that_goes_away_ends_the_sweep_in_one_line(tmp_path, monkeypatch, fate):
    out, moved = tmp_path / "run", tmp_path / "moved"

    def go():
        if (out / "leaderboard.csv").exists():
            shutil.rmtree(out) if fate == "deleted" else out.rename(moved)

    if fate == "moved while writing":
        monkeypatch.setattr(os, "fsync", lambda _: go())
    with pytest.raises(StorageError, match=r"^The run folder .* was moved or deleted[^\n]*$"):
        sweep(out, max_trials=6, **{} if fate == "moved while writing" else scoring(go))
    assert list(tmp_path.iterdir()) == [moved] * (fate != "deleted")
    assert not [*tmp_path.rglob(".partial-*")]


def test_a_disk_that_fills_at_any_write_ends_in_one_line(tmp_path, monkeypatch):
    def fsync(_):
        nonlocal writes
        if (writes := writes - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    results = []
    while "finished" not in results:
        writes, out = len(results), tmp_path / str(len(results)) / "run"
        try:
            sweep(out, max_trials=1)
            results.append("finished")
        except StorageError as error:
            assert "No space left" in str(error) and "\n" not in str(error)
            results.append("resumable" if "automl resume" in str(error) else "gone")
            assert out.parent.exists() == (results[-1] == "resumable")
        assert not [*tmp_path.rglob(".partial-*")]
        assert len([*out.glob("trials/*.npy")]) == len([*out.glob("trials/*.zip")])
    assert results[0] == "gone" and results[-2] == "resumable"


@posix_only
def test_a_journal_line_that_does_not_fit_is_taken_back(run):
    import resource

    journal, limits = run.folder.journal, resource.getrlimit(resource.RLIMIT_FSIZE)
    before = journal.path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, limits[1]))
    try:
        with pytest.raises(StorageError, match="Cannot write"):
            journal.add_trial(run.records[0])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert journal.path.read_bytes() == before


def test_a_failed_start_removes_only_the_folders_that_it_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("automl.controller.store_job", lambda *_: 1 / 0)
    (mine := tmp_path / "mine").mkdir()
    for out in (None, mine, mine / "a" / "b"):
        with pytest.raises(ZeroDivisionError):
            sweep(out)
        assert list(tmp_path.rglob("*")) == [mine]


@posix_only
def test_a_run_is_private_to_its_owner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir(0o755)
    for out in (None, "empty", "new/run"):
        assert sweep(out, max_trials=1).path.stat().st_mode & 0o777 == 0o700


def test_every_setting_is_either_stored_or_left_to_the_caller():
    assert Settings.model_fields.keys() <= STORED_SETTINGS ^ CALLER_SETTINGS


def test_a_run_cannot_say_where_to_connect_read_or_write(run, tmp_path):
    (tmp_path / "space.toml").write_text("not TOML")
    TABLE.to_csv(tmp_path / "secret.csv")
    content = json.loads(run.folder.info_file.read_text())
    allowed = {key: value for key, value in content["settings"].items() if key != "space"}
    content["settings"] |= {"address": "not an address", "query": "SELECT 1", "quiet": True}
    files = {"test": "secret.csv", "out": "elsewhere", "space": "space.toml"}
    content["settings"] |= {key: str(tmp_path / name) for key, name in files.items()}
    run.folder.info_file.write_text(json.dumps(content))
    resumed = automl.resume(run, max_trials=1, **QUICK)
    assert resumed.info.settings == allowed and not resumed.test_scores


def test_a_model_cannot_make_retraining_read_a_file(run, tmp_path):
    tables.labelled("binary", 50, 2).to_csv(tmp_path / "secret.csv", index=False)
    model = run.model
    model.metadata.settings["test"] = str(tmp_path / "secret.csv")
    model.save(tmp_path / "m")
    assert automl.retrain(tmp_path / "m", tables.labelled("binary"), workers=1).comparison is None


def test_a_stored_parameter_cannot_name_a_file_for_lightgbm(run, tmp_path):
    automl.export_model(run, tmp_path / "m", model="weighted_vote")
    model = automl.load(tmp_path / "m")
    [member] = [each for each in model.ensemble.members if each.family == "lightgbm"]
    member.params["lambda_l2"] = f"1 forcedbins_filename={tmp_path / 'bins.json'}"
    with pytest.raises(SearchError, match="text that is not a value"):
        automl.retrain(model, tables.labelled("binary"), workers=1)


@posix_only
@pytest.mark.parametrize("name", ["journal.jsonl", ".lock", "trials", "test.parquet"])
def test_a_run_that_links_to_a_file_outside_is_refused(run, tmp_path, name):
    (outside := tmp_path / "outside").write_text("mine")
    shutil.rmtree(run.path / name) if name == "trials" else (run.path / name).unlink(True)
    (run.path / name).symlink_to(outside)
    with pytest.raises(StorageError, match=f"{name} is a link out of its run"):
        automl.resume(run, max_trials=1, **QUICK)
    assert outside.read_text() == "mine"


def process_state():
    limits = {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}
    return list(warnings.filters), limits


@pytest.fixture
def unchanged_process(runs):
    runs("binary")  # loads the libraries
    with threadpoolctl.threadpool_limits(3):
        before = process_state()
        yield lambda: process_state() == before


def test_overlapping_sweeps_restore_filters_and_thread_limits(tmp_path, unchanged_process):
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))
    finished = []

    def work(name, began, awaited):
        finished.append(sweep(tmp_path / name, **scoring(lambda: (began.set(), awaited.wait(60)))))

    first = threading.Thread(target=work, args=("first", first_began, second_began))
    second = threading.Thread(target=work, args=("second", second_began, first_ended))
    first.start()
    first_began.wait(60)
    second.start()
    first.join()
    assert not unchanged_process()
    first_ended.set()
    second.join()
    assert len(finished) == 2 and unchanged_process()


def test_a_failed_sweep_and_a_refit_restore_them_too(run, tmp_path, unchanged_process):
    with pytest.raises(SearchError):
        sweep(tmp_path / "failed", **scoring(lambda: 1 / 0))
    assert unchanged_process()
    run.folder.delete_trial(name := run.model.ensemble.members[0].name)
    automl.export_model(run, tmp_path / "m", model=name, refit=True)
    assert unchanged_process()


def test_a_fit_that_outlives_its_sweep_silences_nothing():
    with warnings.catch_warnings(action="error"):
        straggler = warnings.catch_warnings()
        with ignoring_warnings():
            straggler.__enter__()
            warnings.warn("ignored", stacklevel=1)
        straggler.__exit__()
        with pytest.raises(UserWarning):
            warnings.warn("heard", stacklevel=1)


def test_quiet_prints_the_guardrails_and_nothing_else(tmp_path, capfd):
    run = sweep(tmp_path, TABLE.assign(refund=TABLE["y"] * 2))
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == len(run.guardrails)
    assert any(line.startswith("Guardrail (leakage)") and "refund" in line for line in lines)
