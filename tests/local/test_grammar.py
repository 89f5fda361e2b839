"""The shortcuts of `GrammarState` give the answers that llguidance gives the long way."""

import random

import pytest

from jsonrail import Choice, Regex
from jsonrail.backends._local.decoding._grammar import EXTENDS_NUMBER, GrammarState
from jsonrail.backends._local.decoding._vocabulary import allows
from tests.local.driving import record

CONSTRAINTS = [
    None,
    Choice("positive", "possible", "négatif"),
    Regex(r"[A-Z]{2}-\d{3}(, and more)?"),
    record(name={"type": "string", "maxLength": 9}, age="integer", plan={"enum": ["free", "freemium"]}),
    record(day={"type": "string", "format": "date"}, shares={"type": "array", "items": {"type": "number"}}),
]


def state_of(bench, constraint):
    return GrammarState(bench.engine.compiler.compile(constraint), constraint)


def short_tokens(vocabulary):
    """These include the punctuation, the parts of characters, the special tokens and the unused ones."""
    tokens = [token for token, piece in enumerate(vocabulary.pieces) if len(piece) == 1 or b'"' in piece]
    return [*tokens, *vocabulary.special, vocabulary.width - 1, *range(300, 700)]


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_a_token_is_allowed_exactly_if_the_mask_has_it_whatever_was_rolled_back(bench, constraint):
    pick, vocabulary = random.Random(0), bench.vocabulary
    tokens = short_tokens(vocabulary)
    grammar, written = state_of(bench, constraint), []
    for _ in range(40):
        plain = state_of(bench, constraint)
        for _, token in written:
            plain.write_token(token)
        assert (grammar.text, grammar.cursor, grammar.done) == (plain.text, plain.cursor, plain.done)
        mask = plain.mask()
        allowed = [token for token in [*tokens, *plain.forced_tokens[:1]] if allows(mask, token)]
        assert [token for token in [*tokens, *plain.forced_tokens[:1]] if grammar.allows(token)] == allowed
        choices = [token for token in allowed if token not in vocabulary.special]
        if choices and (pick.random() < 0.8 or not written):
            written.append((grammar.here, pick.choice(choices)))
            grammar.write_token(written[-1][1])
        else:
            undone = written[-pick.randint(1, 3) :]
            grammar.roll_back(undone[0][0])
            del written[-len(undone) :]
            for _, token in undone[: pick.randint(0, len(undone) - 1)]:
                written.append((grammar.here, token))
                grammar.write_token(token)


def test_a_banned_token_is_not_allowed(bench):
    grammar, digit = state_of(bench, record(age="integer")), bench.vocabulary.find(b"2")
    grammar.write_text(b'{"age": 1')
    assert grammar.allows(digit)
    grammar.ban(EXTENDS_NUMBER)
    assert not grammar.allows(digit)
