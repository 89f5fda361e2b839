"""Read the part of Lark's syntax that describes text. What only shapes a parse tree is read and dropped."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import (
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
from jsonrail_schema.grammars._grammar_reader import COUNT, GrammarReader, Token
from jsonrail_schema.grammars._regex_parser import Reading, exact_regex
from jsonrail_schema.grammars._rules import callees_first, references, replace_refs
from jsonrail_schema.grammars._unicode import either_case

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
#: No name in a grammar has a space.
_IGNORED, _LEXEME = "ignored text", "lexeme "


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


class LarkReader(GrammarReader):
    SYNTAX = "Lark"
    EXAMPLE = 'start: "yes" | /[0-9]+/'
    TOKENS = re.compile(
        r"(?P<skip>[^\S\n]+|(?://|#)[^\n]*|\\[^\S\n]*\n|%llguidance\s*\{\s*\})|(?P<newline>\n)"
        r"|(?P<name>[A-Za-z_](?:[A-Za-z0-9_]|-(?!>))*)|(?P<number>-?[0-9]{1,9})|(?P<directive>%[a-z_]+)"
        r'|(?P<string>"(?:[^"\\\n]|\\.)*+"i?)|(?P<regex>/(?:[^/\\]|\\.)++/[imslux]*)'
        rf"|(?P<token><[^>\s]{{1,99}}>)|{COUNT}|(?P<unclosed>[\"/]).*|(?P<mark>->|\.\.|.)",
        re.DOTALL,
    )

    def __init__(self, text: str, reading: Reading) -> None:
        super().__init__(text)
        self._reading = reading
        self._ignored: list[Expr] = []
        self._places: dict[str, Token] = {}
        #: The strings and regexes that stand in rules. Like named terminals, they may have ignored text before them.
        self._lexemes: Rules = {}
        self._in_rule = False

    def _scan(self) -> Iterator[Token]:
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
            open_brackets += (token.text in ("(", "[")) - (token.text in (")", "]"))
            yield token

    def read(self) -> Rules:
        while self._token.kind != "end":
            if self._token.kind == "directive":
                self._directive(self._next())
            elif self._token.kind != "newline":
                self._definition()
            if self._token.kind != "end":
                self._expect("newline", "the end of the line")
        self._check_names("start")
        terminals = self._terminals()
        gap = Ref(_IGNORED) if self._ignored else EMPTY
        names = {"start": "start rule", ROOT: "root rule"}

        def linked(ref: Ref) -> Expr:
            if ref.name in self._lexemes:
                return seq(gap, self._lexemes[ref.name])
            return seq(gap, ref) if ref.name in terminals else Ref(names.get(ref.name, ref.name))

        rules = {ROOT: seq(linked(Ref("start")), gap)}
        for name, body in self._bodies.items():
            rules[names.get(name, name)] = body if name in terminals else replace_refs(body, linked)
        return rules | {_IGNORED: repeat(alt(*map(self._one_round, self._ignored)))}

    def _one_round(self, ignored: Expr) -> Expr:
        """`WS` is itself a repeat. Repeating that would let a run of spaces be parsed in exponentially many ways."""
        body = self._bodies[ignored.name] if isinstance(ignored, Ref) else ignored
        return body.parts[0] if isinstance(body, Repeat) and body.low <= 1 and body.high is None else ignored

    def _terminals(self) -> set[str]:
        calls = {name: references(body) for name, body in (self._bodies | self._lexemes).items()}
        terminals = [name for name in calls if _is_terminal(name)]
        done: set[str] = set()
        for name in callees_first(calls, terminals):
            if _is_terminal(name):
                for callee in calls[name]:
                    if callee not in done:
                        problem = "is recursive" if _is_terminal(callee) else f"uses the rule {callee}"
                        self._fail(self._places[name], f"the terminal {name} {problem}", "Name it in lower case.")
                done.add(name)
        return done

    def _definition(self) -> None:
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
        self._places[name.text] = name
        self._define(name, name.text, self._alternatives())

    def _directive(self, directive: Token) -> None:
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
        self._bodies.setdefault(alias.text, exact_regex(_COMMON[name.text], self._reading))
        self._places.setdefault(alias.text, alias)

    def _ends_sequence(self) -> bool:
        if self._skip("->"):
            self._expect("name", "an alias")
            return True
        return self._token.kind == "newline"

    def _bounds(self) -> tuple[int, int | None] | None:
        if self._token.text != "~" or self._tokens[self._at + 1].kind != "number":
            return super()._bounds()
        self._next()
        low = max(int(self._next().text), 0)
        return low, int(self._expect("number", "a count").text) if self._skip("..") else low

    def _atom(self) -> Expr:
        token = self._token
        if token.kind == "name":
            return self._reference()
        if token.text in ("(", "["):
            return self._group(")") if token.text == "(" else optional(self._group("]"))
        if token.kind in ("token", "directive"):
            self._unsupported(token, token.text if token.kind == "directive" else f"the token {token.text}")
        if token.text in _UNSUPPORTED:
            self._unsupported(token, _UNSUPPORTED[token.text])
        if token.kind == "unclosed":
            self._fail(token, f"{token.text[0]} is never closed")
        lexeme = self._regex(self._next()) if token.kind == "regex" else self._string()
        if not self._in_rule:
            return lexeme
        name = f"{_LEXEME}{token.offset}"
        self._lexemes[name] = lexeme
        return Ref(name)

    def _regex(self, token: Token) -> Expr:
        pattern, _, flags = token.text[1:].rpartition("/")
        try:
            return exact_regex(pattern, self._reading, flags=flags.replace("u", ""))
        except SchemaError as error:
            self._fail(token, error.message[0].lower() + error.message[1:-1], error.hint)

    def _string(self) -> Expr:
        token = self._expect("string", "a string, a regex or a name")
        text = self._inside(token)
        if self._skip(".."):
            last = self._inside(self._expect("string", "the end of the range"))
            if len(text) != 1 or len(last) != 1 or last < text:
                self._fail(token, "a range needs one character at each end, the lower first")
            return span(text, last)
        return seq(*(either_case(one_of(c)) for c in text)) if token.text.endswith("i") else literal(text)

    def _inside(self, token: Token) -> str:
        return self._unescaped(token, token.text.removesuffix("i")[1:-1])

    def _other_escape(self, token: Token, character: str) -> str:
        return character if character in '"\\' else "\\" + character
