"""Write rules as Lark, for llguidance. Each lexeme becomes a terminal with a regex, and the rest becomes rules."""

from __future__ import annotations

from jsonrail_schema._grammars.expressions._expr import QUANTIFIERS, ROOT, Alt, Expr, Ref, Repeat, Rules, fold
from jsonrail_schema._grammars.expressions._rules import inlined
from jsonrail_schema._grammars.grammar_syntax._lexemes import Lexeme, with_lexemes
from jsonrail_schema._grammars.regex_syntax._printer import print_regex, quantifier

_MAX_INLINED = 20_000
#: A longer expression gets a helper rule, which keeps shared parts from being copied and brackets from nesting deeply.
_MAX_WIDTH = 60


def print_lark(rules: Rules) -> str:
    """One definition a line, `start` first. `rules` must be reduced."""
    return _LarkPrinter(with_lexemes(inlined(rules, _MAX_INLINED))).text()


class _LarkPrinter:
    def __init__(self, rules: Rules) -> None:
        self._rules = {ROOT: rules[ROOT]} | rules
        self._names = {name: "start" if name == ROOT else f"rule{index}" for index, name in enumerate(rules)}
        #: The names of the helper rules and of the terminals, by their printed bodies.
        self._helpers: dict[str, str] = {}
        self._terminals: dict[str, str] = {}

    def text(self) -> str:
        lines = [f"{self._names[name]}: {fold(body, self._visit)}" for name, body in self._rules.items()]
        lines += [f"{name}: {body}" for body, name in self._helpers.items()]
        lines += [f"{name}: /{regex}/" for regex, name in self._terminals.items()]
        return "\n".join(lines) + "\n"

    def _visit(self, node: Expr, parts: list[str]) -> str:
        if isinstance(node, Ref):
            return self._names[node.name]
        if isinstance(node, Lexeme):
            regex = print_regex(node.expr).replace("/", "\\/")
            return self._terminals.setdefault(regex, f"T{len(self._terminals)}")
        if isinstance(node, Repeat):
            text = _repeated(parts[0], node.low, node.high)
        elif isinstance(node, Alt):
            text = f"({' | '.join(parts)})"
        else:
            text = " ".join(parts)
        if len(text) > _MAX_WIDTH:
            return self._helpers.setdefault(text, f"part{len(self._helpers)}")
        return text


def _repeated(item: str, low: int, high: int | None) -> str:
    is_name = item.isalnum()
    operand = item if is_name else f"({item})"
    if (low, high) in QUANTIFIERS.values():
        return operand + quantifier(low, high)
    if high is None:
        return f"{operand}~{low} {operand}*"
    return f"{operand}~{low}..{high}"
