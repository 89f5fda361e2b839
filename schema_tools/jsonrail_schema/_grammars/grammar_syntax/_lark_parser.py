"""Read the part of Lark's syntax that describes text. What only shapes a parse tree is read and dropped.

Lark has *rules*, in lower case, and *terminals*, in upper case, and lets the text named by `%ignore` stand between
terminals. Our rules have neither idea, so once all is parsed, a call of the ignored text is put before each terminal
that a rule uses, and at the very end. With `%ignore " "`, the rule `start: "a" B` becomes `ignored "a" ignored B
ignored`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    ROOT,
    Expr,
    Ref,
    Repeat,
    Rules,
    alt,
    literal,
    one_of,
    optional,
    repeat,
    seq,
    span,
)
from jsonrail_schema._grammars.expressions._rules import call_graph, callees_first, replace_refs
from jsonrail_schema._grammars.expressions._unicode import either_case
from jsonrail_schema._grammars.grammar_syntax._parser import COUNT, GrammarParser, GrammarToken
from jsonrail_schema._grammars.regex_syntax._parser import exact_regex
from jsonrail_schema._grammars.regex_syntax._semantics import Semantics

_DECIMAL = r"([0-9]+\.[0-9]*|\.[0-9]+)"
_EXPONENT = "[eE][+-]?[0-9]+"
_FLOAT = f"([0-9]+{_EXPONENT}|{_DECIMAL}({_EXPONENT})?)"
#: The terminals of Lark's `common` module.
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "_EXP": _EXPONENT,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?({_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": "--.*",
}
_UNSUPPORTED = {"{": "a template", "&": "the operator &", "~": "the operator ~", "@": "a reference to another grammar"}
# The names that we add have a space, which no name in a grammar has.
_IGNORED = "ignored text"
#: `ROOT` is ours, and "start" is llguidance's, so rules of these names are renamed.
_RENAMED = {"start": "start rule", ROOT: "root rule"}


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


class LarkParser(GrammarParser):
    SYNTAX = "Lark"
    EXAMPLE = 'start: "yes" | /[0-9]+/'
    TOKENS = re.compile(
        r"(?P<skip>[^\S\n]+|(?://|#)[^\n]*|\\[^\S\n]*\n|%llguidance\s*\{\s*\})"
        r"|(?P<newline>\n)"
        r"|(?P<name>[A-Za-z_](?:[A-Za-z0-9_]|-(?!>))*)"
        r"|(?P<number>-?[0-9]{1,9})"
        r"|(?P<directive>%[a-z_]+)"
        r'|(?P<string>"(?:[^"\\\n]|\\.)*+"i?)'
        r"|(?P<regex>/(?:[^/\\]|\\.)++/[imslux]*)"
        r"|(?P<special_token><[^>\s]{1,99}>)"
        rf"|{COUNT}"
        r'|(?P<unclosed>["/]).*'
        r"|(?P<mark>->|\.\.|.)",
        re.DOTALL,
    )

    def __init__(self, text: str, semantics: Semantics) -> None:
        super().__init__(text)
        self._semantics = semantics
        self._ignored: list[Expr] = []
        #: Where each name is defined.
        self._definitions: dict[str, GrammarToken] = {}
        #: The strings and regexes that stand in rules. Like named terminals, they may have ignored text before them.
        self._anonymous_terminals: Rules = {}
        #: Whether the body being read is a rule's, and not a terminal's or a directive's.
        self._in_rule = False

    def _scan(self) -> Iterator[GrammarToken]:
        """A line break ends a definition, unless a bracket is open or the next line starts with a bar."""
        open_brackets = 0
        newline = None
        for token in super()._scan():
            if token.kind == "newline":
                newline = newline or token
                continue
            if newline and open_brackets <= 0 and token.text != "|":
                yield newline
            newline = None
            if token.text in ("(", "["):
                open_brackets += 1
            elif token.text in (")", "]"):
                open_brackets -= 1
            yield token

    def parse(self) -> Rules:
        while self._token.kind != "end":
            if self._token.kind == "directive":
                self._directive(self._next())
            elif self._token.kind != "newline":
                self._definition()
            if self._token.kind != "end":
                self._expect("newline", "the end of the line")
        self._check_names("start")
        self._check_terminals()
        return self._with_ignored_text()

    def _with_ignored_text(self) -> Rules:
        gap = Ref(_IGNORED) if self._ignored else EMPTY

        def in_rule(ref: Ref) -> Expr:
            if ref.name in self._anonymous_terminals:
                return seq(gap, self._anonymous_terminals[ref.name])
            if _is_terminal(ref.name):
                return seq(gap, ref)
            return Ref(_RENAMED.get(ref.name, ref.name))

        rules = {ROOT: seq(in_rule(Ref("start")), gap)}
        for name, body in self._bodies.items():
            rules[_RENAMED.get(name, name)] = body if _is_terminal(name) else replace_refs(body, in_rule)
        rules[_IGNORED] = repeat(alt(*map(self._one_round, self._ignored)))
        return rules

    def _one_round(self, ignored: Expr) -> Expr:
        """`WS` is itself a repeat. Repeating that would let a run of spaces be parsed in exponentially many ways."""
        body = self._bodies[ignored.name] if isinstance(ignored, Ref) else ignored
        if isinstance(body, Repeat) and body.low <= 1 and body.high is None:
            return body.item
        return ignored

    def _check_terminals(self) -> None:
        """Refuse a terminal that is recursive or that uses a rule, as Lark does."""
        calls = call_graph(self._bodies | self._anonymous_terminals)
        checked: set[str] = set()
        for name in filter(_is_terminal, callees_first(calls, filter(_is_terminal, calls))):
            for callee in calls[name]:
                if callee not in checked:
                    problem = "is recursive" if _is_terminal(callee) else f"uses the rule {callee}"
                    self._fail(self._definitions[name], f"the terminal {name} {problem}", "Name it in lower case.")
            checked.add(name)

    def _definition(self) -> None:
        # The marks ! and ?, and a priority, only shape the parse tree.
        self._skip("!")
        self._skip("?")
        name = self._expect("name", "the name of a rule")
        if self._skip("."):
            self._expect("number", "a priority")
        if self._token.text in ("[", "{"):
            self._unsupported(name, "a rule with attributes" if self._token.text == "[" else "a template")
        if not self._skip(":"):
            self._unexpected("a colon")
        self._in_rule = not _is_terminal(name.text)
        self._definitions[name.text] = name
        self._define(name, self._alternatives())

    def _directive(self, directive: GrammarToken) -> None:
        self._in_rule = False
        if directive.text == "%ignore":
            self._ignored.append(self._alternatives())
            return
        if directive.text != "%import":
            self._unsupported(directive, directive.text)
        if not self._skip("common"):
            self._unsupported(directive, "an import from anywhere but common")
        if self._skip("("):
            while not self._skip(")"):
                self._import()
                self._skip(",")
        elif self._skip("."):
            self._import()
        else:
            self._unexpected("a dot")

    def _import(self) -> None:
        name = self._expect("name", "the name of a terminal")
        if name.text not in _COMMON:
            self._fail(name, f"common has no {name.text}", "Define that terminal with a regex.")
        alias = self._expect("name", "a name") if self._skip("->") else name
        self._bodies.setdefault(alias.text, exact_regex(_COMMON[name.text], self._semantics))
        self._definitions.setdefault(alias.text, alias)

    def _sequence(self) -> Expr:
        sequence = super()._sequence()
        if self._skip("->"):
            self._expect("name", "an alias")
        return sequence

    def _at_end_of_body(self) -> bool:
        return self._token.kind == "newline" or self._token.text == "->"

    def _bounds(self) -> tuple[int, int | None] | None:
        """Read Lark's own `~3` and `~3..5` too."""
        if self._token.text != "~" or self._peek().kind != "number":
            return super()._bounds()
        self._next()
        low = max(int(self._next().text), 0)
        high = int(self._expect("number", "a count").text) if self._skip("..") else low
        return low, high

    def _atom(self) -> Expr:
        token = self._token
        if token.kind == "name":
            return self._reference()
        if token.text == "(":
            return self._group(")")
        if token.text == "[":
            return optional(self._group("]"))
        self._refuse_if_unsupported(token)
        terminal = self._regex(self._next()) if token.kind == "regex" else self._string()
        if not self._in_rule:
            return terminal
        name = f"terminal at {token.offset}"
        self._anonymous_terminals[name] = terminal
        return Ref(name)

    def _refuse_if_unsupported(self, token: GrammarToken) -> None:
        if token.kind == "special_token":
            self._unsupported(token, f"the token {token.text}")
        if token.kind == "directive":
            self._unsupported(token, token.text)
        if token.text in _UNSUPPORTED:
            self._unsupported(token, _UNSUPPORTED[token.text])
        if token.kind == "unclosed":
            self._fail(token, f"{token.text[0]} is never closed")

    def _regex(self, token: GrammarToken) -> Expr:
        pattern, _, flags = token.text[1:].rpartition("/")
        try:
            return exact_regex(pattern, self._semantics, flags=flags.replace("u", ""))
        except SchemaError as error:
            as_clause = error.message[0].lower() + error.message[1:].removesuffix(".")
            self._fail(token, as_clause, error.hint)

    def _string(self) -> Expr:
        token = self._expect("string", "a string, a regex or a name")
        text = self._string_value(token)
        if self._skip(".."):
            last = self._string_value(self._expect("string", "the end of the range"))
            if len(text) != 1 or len(last) != 1 or last < text:
                self._fail(token, "a range needs one character at each end, the lower first")
            return span(text, last)
        if token.text.endswith("i"):
            return seq(*(either_case(one_of(character)) for character in text))
        return literal(text)

    def _string_value(self, token: GrammarToken) -> str:
        return self._unescaped(token, token.text.removesuffix("i")[1:-1])

    def _other_escape(self, token: GrammarToken, character: str) -> str:
        """As in a Python string, an unknown escape keeps its backslash."""
        return character if character in '"\\' else "\\" + character
