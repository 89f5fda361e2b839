"""Write rules as Lark, for llguidance."""

from __future__ import annotations

from jsonrail_schema.grammars._expr import ROOT, Alt, Expr, Ref, Repeat, Rules, fold
from jsonrail_schema.grammars._lexemes import Lexeme, with_lexemes
from jsonrail_schema.grammars._regex_printer import print_regex
from jsonrail_schema.grammars._rules import inlined

_MAX_INLINED = 20_000
#: A longer expression gets a rule, which keeps shared parts from being copied and brackets from nesting deeply.
_MAX_WIDTH = 60
_SUFFIXES = {(0, None): "*", (1, None): "+", (0, 1): "?"}


def print_lark(rules: Rules) -> str:
    """`rules` must be tidy."""
    rules = with_lexemes(inlined(rules, _MAX_INLINED))
    names = {name: "start" if name == ROOT else f"rule{index}" for index, name in enumerate(rules)}
    parts: dict[str, str] = {}
    terminals: dict[str, str] = {}

    def visit(node: Expr, inside: list[str]) -> str:
        if isinstance(node, Ref):
            return names[node.name]
        if isinstance(node, Lexeme):
            return terminals.setdefault(print_regex(node.text).replace("/", "\\/"), f"T{len(terminals)}")
        if isinstance(node, Repeat):
            text = _repeated(inside[0] if inside[0].isalnum() else f"({inside[0]})", node.low, node.high)
        else:
            text = f"({' | '.join(inside)})" if isinstance(node, Alt) else " ".join(inside)
        return parts.setdefault(text, f"part{len(parts)}") if len(text) > _MAX_WIDTH else text

    lines = [f"{names[name]}: {fold(rules[name], visit)}" for name in sorted(rules, key=lambda name: name != ROOT)]
    lines += [f"{name}: {text}" for text, name in parts.items()]
    lines += [f"{name}: /{text}/" for text, name in terminals.items()]
    return "\n".join(lines) + "\n"


def _repeated(item: str, low: int, high: int | None) -> str:
    if (low, high) in _SUFFIXES:
        return item + _SUFFIXES[low, high]
    return f"{item}~{low} {item}*" if high is None else f"{item}~{low}..{high}"
