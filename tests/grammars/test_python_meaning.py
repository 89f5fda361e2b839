"""A `Regex` means what it means to Python's `re`, whether an automaton or the backtracking engine judges it."""

import random
import re

import pytest

from jsonrail import Choice, Grammar, Guard, Regex, SchemaError
from jsonrail._outputs._language import Language
from tests.grammars import samples

LETTERS = "aAkKéÉßẞıİiIſsΣσς\u212a\u0345\u03b9न\u094d²٣1_ \n\r\t\x1c\x85\xa0\u2028\ufeff-[]^{}🦊"
BACKREFERENCES = [r"(.)\1", r"(?P<x>.)(?P=x)"]
PATTERNS = [
    *(r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", ".", r"[^\W\d_]", r"[\W\d]", r"[^\s]", r"[\w-]", "[^][]", "[]a]"),
    *("k", "é", "ß", "σ", "i", "[a-z]", "[^k]", r"\xe9", r"\N{DIGIT ONE}", r"\101", r"\{", "[🦊-🦋]"),
    *(r"\b.", r".\b", r"\B.", r"(?-i:a)|(?s:.)\n", r"(?a:\w)", r"a$\s*", r"^a$|^k\s$", r"(a$|\n)+", r"a\Z\n?"),
    *(r"a\n^k$", *BACKREFERENCES, r"(a)?(?(1)k|s)", "a(?#note)?k", "a k # note", "a{e}", "a{,2}"),
]
TEXTS = ["", *LETTERS, "a\n", "a\nk", "k\n", "aa", "aA", "éÉ", "ak", "a k", "a k # note", "a{e}", "\n\n", "\na\n"]


@pytest.mark.parametrize("flags", ["", "(?i)", "(?a)", "(?ai)", "(?u)", "(?s)", "(?m)", "(?x)"])
@pytest.mark.parametrize("lookahead", ["", "(?!@)"])
def test_classes_flags_and_anchors(flags, lookahead):
    for body in PATTERNS:
        if flags == "(?ai)" and body in BACKREFERENCES:
            continue  # The engine ignores the case of a backreference in every script.
        pattern = flags + lookahead + body
        language = Language(Regex(pattern))
        assert samples.disagreements(language.accepts, re.compile(pattern).fullmatch, TEXTS) == [], pattern


def test_random_regexes():
    texts = samples.texts("aé \n", 3)[1:]
    for seed in range(150):
        flags = random.Random(seed).choice(["", "(?i)", "(?a)", "(?m)", "(?s)"])
        anchors = ["^", "$", r"\b", r"\B", "(?=a)", r"(?<!\w)"]
        pattern = flags + samples.regex(seed, ["a", "É", r"\w", r"\s", "."], anchors)
        language = Language(Regex(pattern))
        assert samples.disagreements(language.accepts, re.compile(pattern).fullmatch, texts) == [], pattern


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?=.)\w+", "Zoë"),
        (r"\w+ \b\w+", "Zoë Ørn"),
        (r"(?x) (?=\d) \d+  # digits", "42"),
        (r"(?=\p{Lu})\p{L}+", "Ørn"),
        (r"(?<word>\w+) \k<word>", "så så"),
        (r"(?=.)<think>\w+</think>\w+", "<think>hm</think>yes"),
    ],
)
def test_the_guard_returns_a_match(pattern, text):
    guard = Guard(Regex(pattern))
    guard.feed(text)
    assert guard.finish() == text


@pytest.mark.parametrize("pattern", ["(?=a", "(?=a))", r"(?=a)\y", r"(a)\2", "(?=a)*+*", "(?=a)(a{9999}){9999}"])
def test_a_bad_regex_with_a_lookahead_is_refused(pattern):
    with pytest.raises(SchemaError):
        Guard(Regex(pattern))


NESTED = Grammar('root ::= list ws\nlist ::= "(" ws list* ")"\nws ::= ([ \\n] ws)?', syntax="gbnf")


@pytest.mark.parametrize(
    ("output", "text", "with_anything", "with_more_than_whitespace"),
    [
        (Choice("no", "none", "yes"), "no", True, True),
        (Choice("no", "none", "yes"), "none", False, False),
        (Choice("no", "no ", "yes"), "no", True, False),
        (Choice("no", "no ", "no x"), "no", True, True),
        (Regex(r"\d{3}"), "12", True, True),
        (Regex(r"\d{3}"), "123", False, False),
        (Regex(r"a\s*"), "a ", True, False),
        (Regex(r"a\s*b?"), "a ", True, True),
        (Regex(r"a {99999}b"), "a", True, True),
        (Regex(r"(?=.*\d)\w{3}"), "ab1", False, False),
        (Regex(r"(?=.*\d)\w{3}"), "ab", True, True),
        (Regex(r"(?=.*\d)\w{3}"), " ab", True, True),
        (Regex(r"(\w+)-\1"), "ab-a", True, True),
        (Grammar('start: "(" start? ")"'), "(()", True, True),
        (Grammar('start: "(" start? ")"'), "(())", False, False),
        (Grammar('start: "(" start? ")" " "'), "(()", True, True),
        (NESTED, "(()) ", True, False),
        (NESTED, "(( ", True, True),
    ],
)
def test_whether_a_text_can_continue(output, text, with_anything, with_more_than_whitespace):
    matcher = Language(output).matcher()
    assert matcher.feed(text) is None
    assert matcher.can_continue() is with_anything
    assert matcher.can_continue(ignoring_whitespace=True) is with_more_than_whitespace
