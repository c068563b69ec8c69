import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

import automl
from automl import export_model
from automl.deploy.serve import Service
from tests import customers as tables

ROWS = tables.customers(5, 1)[0]


def records(table):
    return json.loads(table.to_json(orient="records", double_precision=15))


def client_for(model):
    service = Service(model, "secret", 20_000, False, print)
    return TestClient(service, headers={"Authorization": "Bearer secret"})


@pytest.fixture(scope="module")
def client(runs):
    return client_for(runs("binary").path)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression", "clustering"])
def test_the_reply_holds_the_scores_and_nothing_else(runs, kind):
    client = client_for(runs(kind).path)
    reply = client.post("/predict", json={"rows": records(ROWS.assign(secret_id=7))})
    expected = runs(kind).model.predict_table(ROWS).drop(columns=ROWS.columns)
    pd.testing.assert_frame_equal(pd.DataFrame(reply.json()["rows"]), expected, check_dtype=False)
    assert client.post("/predict", json={"rows": []}).json() == {"rows": []}


def test_cells_may_come_as_a_csv_reader_gives_them(client):
    as_text = ROWS.astype(object).fillna("").astype(str).to_dict("records")
    replies = [client.post("/predict", json={"rows": rows}) for rows in (as_text, records(ROWS))]
    pd.testing.assert_frame_equal(*(pd.DataFrame(reply.json()["rows"]) for reply in replies))


def test_a_forecast_takes_future_rows_and_newer_history(runs):
    run, client = runs("forecasting"), client_for(runs("forecasting").path)
    newer = tables.split_sales(tables.sales())[1]
    future = tables.split_sales(tables.sales(73))[1].drop(columns="sold")
    request = {"rows": records(future), "history": records(newer), "level": 95}
    found = pd.DataFrame(client.post("/predict", json=request).json()["rows"])
    expected = run.model.predict(future, history=newer, level=95)
    assert pd.to_datetime(found["day"]).tolist() == expected["day"].tolist()
    np.testing.assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:])
    reply = client.post("/predict", json={})
    assert reply.status_code == 422 and "'offer'" in reply.text


def test_openapi_is_typed_from_the_model(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Row"]["required"] == list(ROWS.columns)
    assert schemas["Row"]["properties"]["age"]["anyOf"][0] == {"type": "number"}
    assert schemas["Score"]["required"] == ["prediction", "probability_leaves", "probability_stays"]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret"])
def test_only_health_needs_no_key(client, header):
    headers = {"Authorization": header}
    assert client.post("/predict", content=b"{", headers=headers).status_code == 401
    assert client.get("/openapi.json", headers=headers).status_code == 401
    assert client.get("/health", headers=headers).json()["status"] == "ok"


def test_bad_cells_are_located(client):
    rows = records(ROWS)
    rows[3]["age"] = "old"
    del rows[3]["plan"]
    reply = client.post("/predict", json={"rows": rows})
    assert reply.status_code == 422
    assert [(p["row"], p["column"]) for p in reply.json()["detail"]] == [(3, "age"), (3, "plan")]
    assert client.post("/predict", json={"rows": [], "treshold": 0.2}).status_code == 422


def test_a_bad_date_is_located(tmp_path):
    table = tables.with_dates_and_text(tables.labelled("binary", 100))
    options = {"families": ["linear"], "max_trials": 1, "workers": 1, "quiet": True}
    client = client_for(automl.sweep(table, "y", out=tmp_path, **options).path)
    rows = records(table[:40])
    rows[17]["joined"] = "2024-13-45"
    [problem] = client.post("/predict", json={"rows": rows}).json()["detail"]
    assert (problem["row"], problem["column"]) == (17, "joined")


CELL = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.none())


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.dictionaries(st.sampled_from(list(ROWS.columns)), CELL, max_size=2))
def test_any_cells_get_an_answer_or_a_reason(client, cells):
    reply = client.post("/predict", content=json.dumps({"rows": [records(ROWS)[0] | cells]}))
    if reply.status_code != 200:
        assert reply.status_code == 422 and reply.json()["detail"][0]["column"] in cells


@contextlib.contextmanager
def serving(model):
    environment = {name: v for name, v in os.environ.items() if name != "AUTOML_API_KEY"}
    arguments = [sys.executable, "-m", "automl", "serve", model, "--port=0", "--max-body-mb=0.1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            key, url = (server.stderr.readline().split()[-1] for _ in range(2))
            headers = {"Authorization": f"Bearer {key}"}
            with httpx2.Client(
                base_url=url, headers=headers, trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            server.terminate()
        assert server.wait(60) == 143
        assert server.stderr.read().endswith("Stopped by SIGTERM.\n")


def wait_for(client, condition):
    deadline = time.monotonic() + 60
    while not condition(health := client.get("/health").json()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return health


def test_a_real_server_limits_bodies_and_swaps_models(runs, tmp_path):
    path = shutil.copy(runs("binary").folder.model_file, tmp_path / "live.automl")
    with serving(path) as client, ThreadPoolExecutor(4) as pool:
        assert client.base_url.host == "127.0.0.1"
        with socket.create_connection((client.base_url.host, client.base_url.port), 60) as raw:
            head = "POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n"
            raw.sendall(f"{head}Authorization: {client.headers['Authorization']}\r\n\r\n".encode())
            assert b" 413 " in raw.recv(100)  # although no body was sent
        assert client.post("/predict", content=iter([b" " * 105_000])).status_code == 413

        def answer():
            reply = client.post("/predict", json={"rows": records(ROWS[:1])})
            return reply.raise_for_status().json()["rows"][0]["probability_stays"]

        def keep_asking():
            answers = set()
            while not done:
                answers.add(answer())
            return answers

        old, first, done = answer(), client.get("/health").json(), False
        callers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            path.write_bytes(b"not a model")
            assert wait_for(client, lambda health: health["stale"])["model"] == first["model"]
            assert answer() == old
            export_model(runs("binary"), path, model="baseline")
            assert wait_for(client, lambda health: not health["stale"])["model"] != first["model"]
        finally:
            done = True
        new = answer()
        assert new == automl.load(path).predict_proba(ROWS)[0, 1] != old
        assert set().union(*(caller.result() for caller in callers)) <= {old, new}


def test_a_taken_port_is_a_short_message(runs, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = command("serve", runs("binary").path, "--port", taken.getsockname()[1])
    assert status == 2 and "Choose another --port" in errors
