"""Adds up the tokens of a run, by model."""

from typing import Annotated

from msgspec import Meta

from runjournal.events import TokenUsage
from runjournal.records import Usage

Tokens = Annotated[int, Meta(ge=0, le=10**12)]

_MODELS = 16


def add_usage(
    usage: Usage | None,
    provider: str,
    model: str | None,
    read: int,
    wrote: int,
    cached: int,
    cache_written: int,
) -> Usage:
    """`read` includes the two counts of the cache."""
    usage = usage or Usage()
    entry = next((entry for entry in usage.models if entry.model == model), None)
    if entry is None:
        entry = TokenUsage(provider, model)
        if len(usage.models) < _MODELS:
            usage.models.append(entry)
    usage.input_tokens += read
    usage.output_tokens += wrote
    for name, count in (
        ("input_tokens", read),
        ("output_tokens", wrote),
        ("total_tokens", read + wrote),
        ("cached_input_tokens", cached),
        ("cache_write_input_tokens", cache_written),
    ):
        setattr(entry, name, min((getattr(entry, name) or 0) + count, 10**15))
    return usage
