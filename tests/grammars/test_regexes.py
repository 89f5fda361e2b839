"""Whole-text regexes and choices, converted for each compiler."""

import re

import pytest

from jsonrail_schema import SchemaError
from jsonrail_schema._grammars._cost import check_regex
from jsonrail_schema._grammars._regexes import choice_to_gbnf, choice_to_regex, portable_regex, regex_to_gbnf
from tests.grammars import compilers, samples
from tests.grammars.samples import disagreements

SPELLINGS = [
    (r"^(?P<year>\d{4})-(?:0[1-9]|1[0-2])$", ["2024-01", "2024-13", "24-01"]),
    (r"\Ayes\Z|^no$", ["yes", "no", "yesno"]),
    (r"(?i)ok(?-i:Go)[x-z]", ["OKGoY", "okGox", "okgox"]),
    (r"(?x) a \  b  # comment" "\n" r" [ #]+", ["a b# ", "ab#", "a b"]),
    (r"(?s).\n.", ["\n\n\n", "é\n🦊", "ab"]),
    (r".[^a]", ["é🦊", "\nb", "b\n", "ba"]),
    (r"[]^\\\[-]+", ["]^\\[-", "a"]),
    (r"[\^a-f]\x1fa[+-/]", ["^\x1fa,", "b\x1fa-", "g\x1fa-"]),
    (r"[\^_][-^][\^-z]", ["^^a", "_-^", "a-^", "^aa", "^^A"]),
    (r"a|ab|abc?d", ["a", "ab", "abd", "abc"]),
    (r"\x41\u00e9\U0001F98A\N{DIGIT ONE}\101\0", ["Aé🦊1A\0", "A"]),
    (r"a{,2}b{2,}c{d}e{", ["bbc{d}e{", "aaabbc{d}e{"]),
    (r"(a*)*(b?)+(|c)", ["", "aabbc", "ca"]),
    (r'"[^"]*"/&&~~#', ['"é"/&&~~#', '"""/&&~~#']),
    (r"\S\s\D\W", ["a b!", "a\t1!", "  b!", "é\né-"]),
    (r"(?m)^a+?(?#note)b$", ["aab", "b"]),
    (r"\b[a-z]+\b", ["word", "", "a b"]),
]


@pytest.mark.parametrize("compiler", compilers.REGEX_COMPILERS)
@pytest.mark.parametrize(("pattern", "texts"), SPELLINGS)
def test_every_compiler_reads_a_portable_regex_as_python_reads_the_original(compiler, pattern, texts):
    assert disagreements(compiler(portable_regex(pattern)), re.compile(pattern).fullmatch, texts) == []


@pytest.mark.parametrize("compiler", [*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf])
@pytest.mark.parametrize(("pattern", "texts"), SPELLINGS)
def test_every_compiler_reads_the_grammar_as_python_reads_the_regex(compiler, pattern, texts):
    # llama.cpp ends a text at NUL.
    texts = [text for text in texts if "\0" not in text]
    assert disagreements(compiler(regex_to_gbnf(pattern)), re.compile(pattern).fullmatch, texts) == []


@pytest.mark.parametrize(
    ("convert", "compiler"),
    [
        (portable_regex, compilers.python_regex),
        (portable_regex, compilers.xgrammar_regex),
        (regex_to_gbnf, compilers.llamacpp_gbnf),
        (regex_to_gbnf, compilers.xgrammar_gbnf),
    ],
)
def test_random_regexes_keep_their_meaning(convert, compiler):
    texts = samples.texts("ab-", 4)
    for seed in range(60):
        pattern = samples.regex(seed, ["a", "b", "[^a]", ".", "[b-]"])
        assert disagreements(compiler(convert(pattern)), re.compile(pattern).fullmatch, texts) == [], pattern


def test_words_go_beyond_ascii_where_that_is_affordable_or_asked_for():
    assert portable_regex(r"\w") == "[0-9A-Z_a-z]"
    assert compilers.llguidance_regex(portable_regex(r"\w+", unicode_words=True))("José")
    assert compilers.outlines_regex(portable_regex(r"(?u)\w+!"))("José!")
    assert compilers.llamacpp_gbnf(regex_to_gbnf(r"\w+ \d"))("José 1")
    assert not compilers.llamacpp_gbnf(regex_to_gbnf(r"\w+ \d"))("José ١")


@pytest.mark.parametrize("compiler", compilers.GBNF_COMPILERS)
def test_counts_past_the_limit_of_llamacpp_stay_exact(compiler):
    accepts = compiler(regex_to_gbnf("a{2001,4500}((b{50}c){50})?"))
    assert [size for size in (2000, 2001, 3000, 3001, 4001, 4500, 4501) if not accepts("a" * size)] == [2000, 4501]
    assert accepts("a" * 2001 + ("b" * 50 + "c") * 50)


OPTIONS = ["a.b", "a|b", "(x)", "[y]", "\\d", '"q"', "two\nlines", "é🦊", "^$", "-", "{1}", "\x1fa", " ", "a/b", "a."]


@pytest.mark.parametrize(
    ("convert", "compiler"),
    [(choice_to_regex, compiler) for compiler in compilers.REGEX_COMPILERS]
    + [(choice_to_gbnf, compiler) for compiler in (*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf)],
)
def test_options_stay_text(convert, compiler):
    others = ["axb", "b", "x", "y", "1", "q", "", "a.ba"]
    assert disagreements(compiler(convert(OPTIONS)), OPTIONS.__contains__, OPTIONS + others) == []


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("a(b", r"character 2: \( is never closed"),
        ("ab)", r"character 3: \) closes nothing"),
        ("[a", r"\[ is never closed"),
        ("*a", "nothing to repeat"),
        ("a**", "nothing to repeat"),
        ("a{3,2}", "wrong way round"),
        ("[z-a]", "runs backwards"),
        ("a\\", "ends in a backslash"),
        (r"\q", "not a known escape"),
        (r"\p{Nonsense}", "not a known class"),
        ("(?Q)", "no known kind of group"),
        pytest.param("(" * 5000 + ")" * 5000, "nest more than", id="deep"),
        pytest.param(r"[\p{L}_]" * 50_000, "too many Unicode classes", id="classes"),
        pytest.param("a" * 1_000_001, "the limit is", id="long"),
    ],
)
def test_a_malformed_regex_is_refused_with_the_place(pattern, problem):
    with pytest.raises(SchemaError, match=problem):
        check_regex(pattern)


@pytest.mark.parametrize("convert", [portable_regex, regex_to_gbnf])
@pytest.mark.parametrize(
    ("pattern", "construct"),
    [
        ("(?=a)a", "a lookahead"),
        ("a(?<!b)", "a lookbehind"),
        (r"(a)\1", "a backreference"),
        ("(?P<x>a)(?P=x)", "a backreference"),
        (r".\b.", "a word boundary"),
        (r"\b.", "a word boundary"),
        (r"(\bab ?)+", "a word boundary"),
        ("a*+a", "a possessive repeat"),
        ("(?>a|ab)c", "an atomic group"),
        ("(?m)a$\nb", "a line anchor"),
        ("a^b", "No text can match"),
    ],
)
def test_what_cannot_be_converted_is_named(convert, pattern, construct):
    with pytest.raises(SchemaError, match=construct):
        convert(pattern)
