"""Names each private detail of Ray that the engine relies on, so that an upgrade fails here first.
The sweeps in the other tests show that they still work together.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
import ray

from automl.search.environment import ray_variables
from automl.search.tune import driver, embedded

CONTROLLER = "ray.tune.execution.tune_controller:TuneController"
MENTIONS = {
    "ray._private.node:Node": [f"self.{name}(" for name in embedded.UNWANTED_PROCESSES],
    "ray._private.services:start_raylet": [
        *embedded.AGENT_FLAGS,
        "--python_worker_command=",
        "--session_dir=",
        "--node_id=",
        " start_ray_process(",
    ],
    "ray._private.services:get_node_to_connect_for_driver": ["find_node_ids()"],
    "ray._private.utils:set_kill_on_parent_death_linux": ["PR_SET_PDEATHSIG"],
    "ray._private.worker:init": ["_temp_dir", "_skip_env_hook"],
    "ray._private.workers.default_worker": ['__name__ == "__main__"'],
    "ray.tune.tune:run": ["= TuneController(", "_create_default_callbacks("],
    "ray.tune.experiment.trial:Trial": ["_create_unique_logdir_name(", "temporary_state.ray_actor"],
    CONTROLLER: [
        "self._class_cache.get(",
        *(
            f"self.{name}("
            for name in vars(driver.Controller)
            if name[:2] != "__" and name != "cleanup"
        ),
        *(f"self._{name}" for name in ("trials", "live_trials", "stopped_trials", "failed_trials")),
        "self._trials_to_cache",
        "self._actor_to_trial",
    ],
}


@pytest.mark.parametrize("name", MENTIONS)
def test_ray_still_has(name):
    found = pkgutil.resolve_name(name) if ":" in name else importlib.import_module(name)
    source = inspect.getsource(found)
    assert [words for words in MENTIONS[name] if words not in source] == []


def test_ray_reads_every_variable_that_is_set_for_it():
    home = Path(ray.__file__).parent
    unread = {name.encode() for name in ray_variables(True) | ray_variables(False)}
    sources = [
        each
        for part in ("_private", "_common", "tune", "air", "train")
        for each in (home / part).rglob("*.py")
    ]
    for file in [*sources, home / "core/src/ray/raylet/raylet", Path(ray._raylet.__file__)]:
        content = file.read_bytes()
        # The servers' settings are read under their own names, after the prefix.
        unread = {name for name in unread if name.removeprefix(b"RAY_") not in content}
    assert not unread


def test_a_killed_worker_is_told_from_a_lost_node_and_a_lack_of_memory():
    servers = Path(ray.__file__).parent / "core/src/ray"
    assert b"worker process has died" in (servers / "gcs/gcs_server").read_bytes()
    assert b"low on memory" in (servers / "raylet/raylet").read_bytes()
    assert driver.fault_of(ray.exceptions.OutOfMemoryError("killed"))[0] == "memory"
    assert driver.fault_of(ray.exceptions.ActorUnavailableError("gone", None))[0] == "lost"
