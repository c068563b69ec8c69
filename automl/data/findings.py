"""What a guardrail has to say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One entry of guardrails.json. The message states the problem and its remedy."""

    check: str
    columns: list[str]
    message: str
