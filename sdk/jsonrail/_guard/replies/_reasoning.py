"""The marks that models put around their reasoning."""

from __future__ import annotations

import re

_TAG_NAMES = (
    *("think", "thinking", "thought", "reasoning", "scratchpad"),
    *("Think", "Thinking", "Thought", "Reasoning", "THINK", "THINKING", "THOUGHT", "REASONING"),
    *("seed:think", "mm:think", "longcat_think", "ifm|think", "inner_monologue"),
)

#: Each mark that opens a block of reasoning, with the marks that close it. Most blocks have one closing mark. Where
#: there are several, they come in this order, and the text between them is a header that is skipped too.
REASONING_MARKS: dict[str, tuple[str, ...]] = {
    **{f"<{name}>": (f"</{name}>",) for name in _TAG_NAMES},
    "[THINK]": ("[/THINK]",),  # Magistral
    "◁think▷": ("◁/think▷",),  # Kimi
    "<|channel>thought": ("<channel|>",),  # Gemma
    "<unused94>": ("<unused95>",),  # MedGemma
    "<|begin_of_thought|>": ("<|end_of_thought|>",),
    "<|START_THINKING|>": ("<|END_THINKING|>",),  # Command
    "<|inner_prefix|>": ("<|inner_suffix|>",),  # Apertus
    "<|channel|>analysis<|message|>": ("<|channel|>final", "<|message|>"),  # gpt-oss
}

#: Each mark that ends reasoning, with the marks that must still follow it. One may come without its opening mark,
#: which some chat templates put into the prompt.
REASONING_ENDS: dict[str, tuple[str, ...]] = {
    **{first: tuple(rest) for first, *rest in REASONING_MARKS.values()},
    # A server that drops special tokens leaves only this of gpt-oss's marks, and the common word "analysis".
    "assistantfinal": (),
    # Apriel opens its reasoning with an ordinary sentence.
    "[BEGIN FINAL RESPONSE]": (),
}

REASONING_END = re.compile("|".join(map(re.escape, REASONING_ENDS)))
