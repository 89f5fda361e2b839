"""The chat fields in which each server takes the effort that a model should spend on reasoning."""

from __future__ import annotations

from collections.abc import Callable

from jsonrail._types._options import ReasoningEffort
from jsonrail.backends._protocols._fields import Fields

ReasoningWriter = Callable[[ReasoningEffort], Fields]


def openai(effort: ReasoningEffort) -> Fields:
    return {"reasoning_effort": effort}


def chat_template(effort: ReasoningEffort) -> Fields:
    """A self-hosted server leaves it to the model's template. Most templates have a switch, and some have levels."""
    if effort == "none":
        return {"chat_template_kwargs": {"enable_thinking": False}}
    return {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": effort}}


def deepseek(effort: ReasoningEffort) -> Fields:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


def openrouter(effort: ReasoningEffort) -> Fields:
    return {"reasoning": {"effort": effort}}


def together(effort: ReasoningEffort) -> Fields:
    if effort == "none":
        return {"reasoning": {"enabled": False}}
    return {"reasoning": {"enabled": True}, "reasoning_effort": effort}
