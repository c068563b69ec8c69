"""Checks the parts of a model that a few trial predictions would not reach, or not survive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from automl.families.lightgbm import Booster
from automl.families.trees import Trees
from automl.model.booster_text import read_booster
from automl.model.vote import Member, Vote
from automl.parts import Part, parts_in


def _check_trees(trees: Trees) -> None:
    nodes = len(trees.children)
    per_node = (trees.columns, trees.thresholds, trees.missing_right)
    if trees.children.shape != (nodes, 2) or any(each.shape != (nodes,) for each in per_node):
        raise ValueError("a forest's arrays differ in length")
    for links in (trees.roots, trees.children):
        if links.size and not -len(trees.values) <= links.min() <= links.max() < nodes:
            raise ValueError("a tree leads to a node that does not exist")


def _check_member(member: Member) -> None:
    if not member.predictors or not 0 <= member.weight < np.inf:
        raise ValueError(f"the member {member.name!r} has no model or no valid weight")


def _check_vote(vote: Vote) -> None:
    if abs(sum(member.weight for member in vote.members) - 1) > 1e-4:
        raise ValueError("the members' weights do not add up to 1")


_CHECKS: dict[type[Part], Callable[[Any], object]] = {
    Booster: lambda booster: read_booster(booster.text),
    Trees: _check_trees,
    Member: _check_member,
    Vote: _check_vote,
}


def check_parts(whole: Any) -> None:
    """Raises ValueError, naming the first fault."""
    for part in parts_in(whole):
        if check := _CHECKS.get(type(part)):
            check(part)
