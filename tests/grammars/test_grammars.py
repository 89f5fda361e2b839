"""Lark and GBNF: read, checked, converted, and followed as text arrives."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import lark
import pytest

from jsonrail_schema import SchemaError
from jsonrail_schema._grammars._conversions import gbnf_to_lark, lark_to_gbnf, portable_gbnf
from jsonrail_schema._grammars._recogniser import Recogniser
from tests.grammars import compilers, samples
from tests.grammars.samples import disagreements


def lark_itself(grammar):
    parser = lark.Lark(grammar, lexer="dynamic_complete", ambiguity="forest")

    @cache
    def accepts(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return accepts


ROUTES = {
    "recogniser": compilers.recogniser("lark"),
    "llamacpp": lambda text: compilers.llamacpp_gbnf(lark_to_gbnf(text)),
    "xgrammar": lambda text: compilers.xgrammar_gbnf(lark_to_gbnf(text)),
    "llguidance": lambda text: compilers.llguidance_lark(gbnf_to_lark(lark_to_gbnf(text))),
}
CALCULATOR = """
    // Sums and products.
    ?start: sum
    ?sum: product
        | sum "+" product   -> add  # left recursion
        | sum "-" product   -> subtract
    ?product: atom | product "*" atom
    !atom.2: NUMBER | "-" atom | NAME | "(" sum ")"

    %import common.CNAME -> NAME
    %import common (NUMBER, WS_INLINE)
    %ignore WS_INLINE
"""
LARK = [
    (CALCULATOR, ["1", " 1 + x*( 2.5e3--y ) ", "1 +", "1 2", "(1", "1\n"]),
    ("\ufeff" + CALCULATOR.replace("\n", "\r\n"), ["1+2", "1+"]),
    (
        'start: "select"i root ["," root] ";"~1..2\nroot: COLUMN\nCOLUMN: ("a".."c" | "_")~2 DIGIT?\n'
        '%import common.DIGIT\n%ignore " "\n%ignore /#[^\\n]*\\n/',
        ["SeLeCt ab1, c_;;", "select #note\n ab;", "select a b;", "select ab;;;", "select ad;"],
    ),
    (
        r'start: "\"\\\n\u00e9\d" /a\/[b-c]+/i ESCAPED_STRING' "\n%import common.ESCAPED_STRING",
        ['"\\\né\\dA/Bc"x\\"y"', '"\\\né\\da/b"x"y"'],
    ),
    ('start: WORD "s" | "(" start ")"\nWORD: /[a-z]+/', ["cats", "(ss)", "cat", "s"]),
    ('start: a\na: b "x" | "y"\nb: c a "z" | "w"\nc: "v"?', ["y", "wx", "yzx", "vyzxzx", "vy", "x"]),
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("grammar", "texts"), LARK, ids=range(len(LARK)))
def test_lark_means_what_it_means_to_lark(route, grammar, texts):
    expected = lark_itself(grammar.removeprefix("\ufeff"))
    assert expected(texts[0])
    assert disagreements(ROUTES[route](grammar), expected, texts) == []


@cache
def random_grammars():
    texts, found = samples.texts("abc", 3) + samples.texts("ab", 4)[15:], []
    for seed in range(70):
        grammar = samples.grammar(seed)
        try:
            accepts = lark_itself(grammar)
        except lark.GrammarError:
            continue
        if accepted := set(filter(accepts, texts)):
            found.append((grammar, accepted))
    return texts, found


@pytest.mark.parametrize("route", ROUTES)
def test_random_grammars_keep_their_meaning(route):
    texts, grammars = random_grammars()
    assert len(grammars) > 40
    if route == "llamacpp":
        # It keeps a stack for each derivation, and some of these grammars have thousands for three letters.
        texts = [text for text in texts if len(text) < 3]
    for grammar, accepted in grammars:
        assert disagreements(ROUTES[route](grammar), accepted.__contains__, texts) == [], grammar


GBNF = r"""
# A list of words.
root ::= item_list ( "." | [!?]{1,2} )
item_list ::= item_list ", " item
    | item
item ::= [^\x00-\x40\]\\-]+ | "\"" . "\"" | "<" root ">" |
    "\u00e9\t"
"""


@pytest.mark.parametrize(
    "route",
    [
        compilers.recogniser("gbnf"),
        lambda text: compilers.llamacpp_gbnf(portable_gbnf(text)),
        lambda text: compilers.xgrammar_gbnf(portable_gbnf(text)),
        lambda text: compilers.llguidance_lark(gbnf_to_lark(text)),
    ],
)
def test_gbnf(route):
    good, bad = ["a.", 'ab, "\n", <c?!>, é\t!'], ["a", "a]b.", "a-b.", "a!!!", "<a>."]
    assert disagreements(route(GBNF), good.__contains__, good + bad) == []


def test_gbnf_that_servers_take_is_left_as_it_is():
    text = '# Answers.\nroot ::= ("yes" ws |\n  "no"\n) |\n  [0-9]{1,3} root\n\nws ::= [ \\t]*  # blanks\n'
    assert portable_gbnf(text) == text
    assert all(compiler(text)("12yes ") for compiler in compilers.GBNF_COMPILERS)


@pytest.mark.parametrize("compiler", compilers.GBNF_COMPILERS)
@pytest.mark.parametrize(
    "text",
    [
        'root ::= root "a" | "a"',
        'root ::= x root "a" | "a"\nx ::= "b"?',
        'root ::= "a"\nunused ::= unused "a" | "b"',
        'root ::= x*\nx ::= "a"?',
        'root ::= ("a"?)*',
        'root ::= "a"{1,5000}',
        'root ::= ("a"{1,50}){1,50}',
        'root ::= "a"{,2}',
        'root ::= my_rule\nmy_rule ::= "a"',
        'root ::= "b"\n  | "a"',
        'root ::= x |\nx ::= "a"',
        'root ::= x x ::= "a"',
        r"root ::= [a\.]",
        r"root ::= [\x09a]",
        "\ufeffroot ::= [a]",
    ],
)
def test_gbnf_that_a_server_would_refuse_is_rewritten(compiler, text):
    assert portable_gbnf(text) != text
    assert compiler(portable_gbnf(text))("a")


def with_names(first, second):
    return f'root ::= {first} | {second}\n{first} ::= "y" | "(" {first} ")"\n{second} ::= "n"\n'


@pytest.mark.parametrize("compiler", [*compilers.GBNF_COMPILERS, compilers.llguidance_gbnf])
@pytest.mark.parametrize(
    "text",
    [
        with_names("true", "false"),
        with_names("start", "other"),
        with_names("Start", "other"),
        with_names("A", "a"),
        with_names("myRule", "my-rule"),
        with_names("Token", "Regex"),
        with_names("TagDispatch", "other"),
        *(
            f'root ::= "y" | "(y)" | "n" | {rare}'
            for rare in ("[]", '"a"{0} "b"', '"a"+? "b"', '"a"{2}{2}', r'"\u00e9" [\u4e00-\u9fff]')
        ),
    ],
)
def test_names_and_spellings_that_one_compiler_refuses(compiler, text):
    good, bad = ["y", "(y)", "n"], ["", "(n)", "z"]
    assert disagreements(compiler(portable_gbnf(text)), good.__contains__, good + bad) == []


def test_llguidance_gets_a_whole_string_as_one_lexeme():
    """With a lexeme for each character it would run its parser for every byte of every token."""
    converted = gbnf_to_lark(r'root ::= "\"" [^"]* "\"" | "{" "\"" [^"]* "\"" ":" root "}"')
    assert re.findall(r": /(.*)/", converted) == ['"[^"]*"', r'\{"[^"]*":', r"\}"]


@pytest.mark.parametrize(
    ("syntax", "grammar", "problem"),
    [
        ("lark", 'start: "a"\n  | missing', "Line 2 .* missing is not defined"),
        ("lark", 'begin: "a"', "no rule start"),
        ("lark", 'start: "a"\nstart: "b"', "Line 2 .* defined twice"),
        ("lark", '\nstart: ("a"\nx: "b"', r"Line 3|Line 2 .*\("),
        ("lark", 'start: "a', '" is never closed'),
        ("lark", "start: /(/", "Line 1 .* regex is malformed"),
        ("lark", "start: /(?=a)/", "a lookahead"),
        ("lark", 'start: "a"~3..2', "wrong way round"),
        ("lark", 'start: A\nA: "a" A?', "Line 2 .* A is recursive"),
        ("lark", 'start: A\nA: b\nb: "b"', "uses the rule b"),
        ("lark", 'start: start "a"', "derives no text"),
        ("lark", 'start: list{"a"}\nlist{x}: x+', "a template"),
        ("lark", "start: A\n%declare A", "%declare is not supported"),
        ("lark", 'start: %json {"type": "null"}', "%json is not supported"),
        ("lark", "start: <|end|>", "the token"),
        ("lark", "start[lazy]: /.*x/", "attributes"),
        ("lark", "start: A\n%import python.A", "anywhere but common"),
        ("lark", "start: A\n%import common.A", "common has no A"),
        ("lark", 'root ::= "a"', 'syntax="gbnf"'),
        pytest.param("lark", "start: " + "(" * 5000, "nest more than", id="deep"),
        ("gbnf", 'root ::= "a"\n\nx ::= y', "Line 3 .* y is not defined"),
        ("gbnf", 'start ::= "a"', "no rule root"),
        ("gbnf", "root ::= [a", r"\[ is never closed"),
        ("gbnf", 'root ::= "a")', "expected the name of a rule"),
        ("gbnf", r"root ::= [\d]", "not a known escape"),
        ("gbnf", "root ::= [z-a]", "runs backwards"),
        ("gbnf", "root ::= <think>", "the token <think>"),
        ("gbnf", 'start: "a"', 'syntax="lark"'),
        ("ebnf", 'root ::= "a"', "Unknown grammar syntax"),
    ],
)
def test_a_bad_grammar_is_refused_with_the_line_and_the_construct(syntax, grammar, problem):
    with pytest.raises(SchemaError, match=problem):
        Recogniser(grammar, syntax)


def test_long_chains_and_exponential_rules_convert():
    doubling = "root ::= r0\n" + "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(1200)) + 'r1200 ::= "a"'
    assert len(portable_gbnf(doubling)) < 2 * len(doubling)
    assert len(gbnf_to_lark(doubling)) < 100_000
    assert Recogniser(doubling, "gbnf").feed("aaab") == 3


@pytest.mark.parametrize(
    ("source", "syntax", "text", "offset"),
    [
        (CALCULATOR, "lark", "(1 + 2) * )3", 10),
        ('root ::= "a" ("b" | "c" never)\nnever ::= "c" never', "gbnf", "ac", 1),
        (r"\d+-\w+", "regex", "12-é x", 4),
        ("a(b|c^d)", "regex", "ac", 1),
    ],
)
def test_the_first_hopeless_character_is_found_however_the_text_is_cut(source, syntax, text, offset):
    start = Recogniser(source, syntax)
    for cut in range(len(text)):
        run = start.fresh()
        first, second = run.feed(text[:cut]), run.feed(text[cut:])
        assert (first, second) == ((None, offset - cut) if cut <= offset else (offset, 0))
        assert not run.accepts()


@pytest.mark.parametrize("search", [False, True])
def test_a_regex_is_followed_as_python_matches_it(search):
    texts = samples.texts("ab\n" if search else "abc", 4)
    for seed in range(150):
        pattern = samples.regex(seed, ["a", "b", "[^a]", "."], anchors=["^", r"\Z"])
        start, compiled = Recogniser(pattern, "regex", search=search), re.compile(pattern)
        for text in texts:
            run = start.fresh()
            run.feed(text)
            assert run.accepts() == bool((compiled.search if search else compiled.fullmatch)(text)), (pattern, text)


@pytest.mark.parametrize(("pattern", "text"), [(r"^\w$", "é"), (r"^\W$", "é"), (r"^[^\d]$", "١"), ("^a$", "a\n")])
def test_a_search_gives_up_only_when_every_engine_would(pattern, text):
    assert Recogniser(pattern, "regex", search=True).feed(text) is None


def test_an_exploding_regex_can_be_followed_from_several_threads():
    def accepts(seed):
        text = format(3 ** (9000 + seed), "b")
        run = Recogniser("[01]*1[01]{25}", "regex")
        return run.feed(text), run.accepts() == (text[-26] == "1")

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(accepts, range(3))) == {(None, True)}


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "a" root | ""',
        'root ::= root "a" | "a"',
        'root ::= "a" ("" | "b" | root)',
        'root ::= word+ | "(" root ")"\nword ::= [a-z]+',
    ],
)
def test_long_texts_stay_within_the_linear_budget(grammar):
    run = Recogniser(grammar, "gbnf")
    assert run.feed("a" * 10_000) is None
    assert run.accepts()


def test_a_very_ambiguous_grammar_is_given_up_on():
    with pytest.raises(SchemaError, match="so many ways"):
        Recogniser('root ::= root root root | root root | "a"', "gbnf").feed("a" * 5000)
