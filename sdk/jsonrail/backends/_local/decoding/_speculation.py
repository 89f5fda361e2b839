"""Guesses a reply's next token for speculative decoding, by prompt lookup and without a draft model.

Extracted values are mostly copied from the prompt. So there are two guesses: that the text goes on as it does in the
prompt, and that the value ends here. After `{"name": "Maria`, with "Maria Lopez, 31" in the prompt, they are ` Lopez`
and `",`. Which is likelier depends on the situation, such as whether a capitalised word or a comma follows in the
prompt. The engine learns an acceptance rate for each situation while it runs. Where an enum's member begins, the guess
is one that the last message names. Between values, another is the habit: what the last reply had at the same place.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jsonrail.backends._local.decoding._grammar import GrammarState
from jsonrail.backends._local.decoding._prompt import Prompt

# The lengths of the reply's suffixes that are looked up, the most telling first.
_SUFFIX_LENGTHS = (32, 16, 8, 4)
_CONTINUATION_LENGTH = 24
# A reply is searched this far back for its own earlier text, which keeps the cost of a guess constant.
_OWN_TEXT_LENGTH = 4096
# No token reaches past the end of a word, so the first one shows in this much of a text.
_FIRST_WORD = re.compile(rb"[^\w\x80-\xff]*[\w\x80-\xff]*")
_STRING_ENDS = (b'",', b'"}', b'"]', b'"')
_OTHER_ENDS = (b",", b"}", b"]")
_WHAT_FOLLOWS = re.compile(
    rb"""
      (?P<rest_of_word>  [a-z\x80-\xff] )
    | (?P<lower_case>    [ ][a-z] )
    | (?P<capital>       [ ]?[A-Z] )
    | (?P<number>        [ ]?[0-9] )
    | (?P<stop>          [.,;:!?](?:\s|$) | \n | $ )
    | (?P<quote>         " )
    | (?P<sign>          . )
    """,
    re.DOTALL | re.VERBOSE,
)

# The acceptance rates that are assumed at first, and how many observations they count for.
_PRIOR_OF_BEST_GUESS = 0.6
_PRIOR_OF_SECOND_GUESS = 0.3
_PRIOR_WEIGHT = 2
# The counts are halved at this many tries, so that the rates follow a change of workload.
_MAX_TRIES = 64
# Once this many replies in a row have picked the same token at a place, nothing else is guessed there.
_FIRM_STREAK = 8

_Match = Literal["value", "label", "habit"] | int | None
#: Guesses that are made in the same situation are about equally likely to be right. A situation consists of:
#: - what was found earlier in the text: the value so far, an enum's member, a suffix of this length, or nothing;
#: - the name of the group of `_WHAT_FOLLOWS` that describes the text after the match;
#: - whether the value is a string, whether it is in title case, and how many spaces it has.
#: A habit has only its streak, in the last place.
_Situation = tuple[_Match, str | None, bool, bool, int]


@dataclass(slots=True)
class Tally:
    """How often one kind of guess was right, over all of an engine's requests, whether it was drafted or not."""

    hits: float = 0
    tries: float = 0

    def rate(self, prior: float) -> float:
        return (self.hits + _PRIOR_WEIGHT * prior) / (self.tries + _PRIOR_WEIGHT)

    def observe(self, was_right: bool) -> None:
        if self.tries >= _MAX_TRIES:
            self.hits /= 2
            self.tries /= 2
        self.hits += was_right
        self.tries += 1


#: A token, and the tally of the guesses like it.
Guess = tuple[int, Tally]


class AcceptanceRates(dict[_Situation, tuple[Tally, Tally]]):
    """The tallies of an engine's guesses in each situation: of those that copy, and of those that end the value."""

    def __missing__(self, situation: _Situation) -> tuple[Tally, Tally]:
        return self.setdefault(situation, (Tally(), Tally()))


def best_guess(guesses: Sequence[Guess]) -> tuple[int, float]:
    """The token of the guess that is likeliest to be right, and that likelihood."""
    best, prior = (0, -1.0), _PRIOR_OF_BEST_GUESS
    for token, tally in guesses:
        if (rate := tally.rate(prior)) > best[1]:
            best = (token, rate)
        prior = _PRIOR_OF_SECOND_GUESS
    return best


def guess_next(prompt: Prompt, named_labels: list[bytes], grammar: GrammarState, rates: AcceptanceRates) -> list[Guess]:
    """The guesses that the grammar allows."""
    place, habits = grammar.here.place, []
    if place.streak and grammar.cursor.in_json and not grammar.here.open_value and grammar.allows(place.habit):
        tally, _ = rates["habit", None, False, False, min(place.streak, _FIRM_STREAK)]
        habits.append((place.habit, tally))
        if place.streak >= _FIRM_STREAK:
            return habits
    return _guesses_from_text(prompt, named_labels, grammar, rates) + habits


def _guesses_from_text(
    prompt: Prompt, named_labels: list[bytes], grammar: GrammarState, rates: AcceptanceRates
) -> list[Guess]:
    """Lookup is on bytes, because a word has other tokens after a quote."""
    cursor, vocabulary = grammar.cursor, grammar.vocabulary
    value, in_string = cursor.tail if cursor.in_json else b"", cursor.in_string
    match, continuation = _look_up(prompt, grammar.text, value, in_string=in_string)
    if named_labels and in_string and not value and not grammar.takes_free_text():
        label = next((label for label in named_labels if grammar.accepts(label + b'"')), None)
        if label:
            match, continuation = "label", label
    follows = _WHAT_FOLLOWS.match(continuation)
    assert follows
    copies, ends = rates[match, follows.lastgroup, in_string, value.istitle(), min(value.count(b" "), 3)]

    guesses = []
    word = _FIRST_WORD.match(continuation)
    assert word
    copied = vocabulary.encode_often(word.group())
    if copied and grammar.allows(copied[0]):
        guesses.append((copied[0], copies))
    if value:
        for token in map(vocabulary.find, _STRING_ENDS if in_string else _OTHER_ENDS):
            if token is not None and grammar.allows(token):
                guesses.append((token, ends))
                break
    return guesses


def _look_up(prompt: Prompt, text: bytearray, value: bytes, *, in_string: bool) -> tuple[_Match, bytes]:
    """Find the reply's last bytes in earlier text. Returns what was matched, and the bytes that followed it there."""
    if value:
        end = _end_of_value(prompt.last_message, value, in_string=in_string)
        if end is not None:
            return "value", prompt.last_message[end : end + _CONTINUATION_LENGTH]
    own_text = bytes(text[-_OWN_TEXT_LENGTH:])
    for length in _SUFFIX_LENGTHS:
        if length > len(own_text):
            continue
        suffix = own_text[-length:]
        for source in (own_text, prompt.all_messages):
            # The last byte is left out, or the suffix would find itself.
            start = source.rfind(suffix, 0, -1)
            if start >= 0:
                end = start + length
                return length, source[end : end + _CONTINUATION_LENGTH]
    return None, b""


def _end_of_value(message: bytes, value: bytes, *, in_string: bool) -> int | None:
    """The end of the first place in `message` where `value` starts a word or a number."""
    start = message.find(value)
    while start >= 0:
        before = message[max(start - 1, 0) : start]
        starts_midway = before.isdigit() or (in_string and before.isalpha())
        if not starts_midway:
            return start + len(value)
        start = message.find(value, start + 1)
    return None
