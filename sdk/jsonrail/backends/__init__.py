"""What you need to write a backend of your own: subclass `Backend`, take a `Request`, and yield `Delta`s."""

from jsonrail.backends._base import (
    Backend,
    Constraint,
    Delta,
    JsonObject,
    JsonSchema,
    Profile,
    Quota,
    Request,
    TokenLogprob,
    ToolCallDelta,
    ToolDefinition,
)

__all__ = [
    "Backend",
    "Constraint",
    "Delta",
    "JsonObject",
    "JsonSchema",
    "Profile",
    "Quota",
    "Request",
    "TokenLogprob",
    "ToolCallDelta",
    "ToolDefinition",
]
