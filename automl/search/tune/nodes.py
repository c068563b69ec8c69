"""Checks that a cluster's nodes have the packages of the machine that runs the sweep."""

from collections.abc import Callable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from automl.errors import SearchError

Packages = dict[str, tuple[str, str | None]]
# A node that is slower to answer is checked by its workers, as one that joins later is.
_ANSWER_SECONDS = 10


def comparison(packages: Packages) -> Callable[[], str]:
    """Nested, so that it is pickled whole and runs on a node that lacks this package."""

    def differences() -> str:
        import importlib.metadata
        import importlib.util

        found = []
        for module, (name, wanted) in packages.items():
            if importlib.util.find_spec(module) is None:
                found.append(f"lacks {name}")
            elif wanted:
                there = next(iter(importlib.metadata.distributions(name=name)), None)
                if there and there.version != wanted:
                    found.append(f"has {name} {there.version} instead of {wanted}")
        return ", ".join(found)

    return differences


def check_all(packages: Packages) -> None:
    check = ray.remote(num_cpus=0, max_retries=0)(comparison(packages))
    answers = {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            answers[check.options(scheduling_strategy=there).remote()] = node["NodeManagerAddress"]
    if not answers:
        return
    for answer in ray.wait(list(answers), num_returns=len(answers), timeout=_ANSWER_SECONDS)[0]:
        try:
            differences = ray.get(answer)
        except ray.exceptions.RuntimeEnvSetupError as error:
            cause = str(error).strip().splitlines()[-1]
            differences = f"cannot set up the runtime environment ({cause})"
        except ray.exceptions.RayError:
            continue  # it has just left
        if differences:
            raise SearchError(
                f"The node {answers[answer]} {differences}. "
                "Install the same packages on every node as here."
            )
