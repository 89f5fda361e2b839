"""Inputs for the tests. The random ones are seeded, and use so few letters that every short text can be tried."""

import itertools
import random


def texts(alphabet, longest):
    return ["".join(text) for size in range(longest + 1) for text in itertools.product(alphabet, repeat=size)]


def disagreements(accepts, expected, candidates):
    return [text for text in candidates if bool(accepts(text)) != bool(expected(text))]


def regex(seed, atoms, anchors=()):
    pick = random.Random(seed).choice

    def piece(depth):
        kind = pick(["atom"] if depth == 0 else ["atom", "sequence", "sequence", "choice", "repeat", "repeat"])
        if kind == "atom":
            return pick([*atoms, *atoms, *anchors])
        if kind == "sequence":
            return piece(depth - 1) + piece(depth - 1)
        if kind == "choice":
            return f"({piece(depth - 1)}|{pick(['', piece(depth - 1), piece(depth - 1)])})"
        return f"(?:{piece(depth - 1)}){pick(['*', '+', '?', '{2}', '{0,2}', '{2,}', '{1,3}', '*?'])}"

    return pick([piece(3) + piece(2), f"{piece(2)}|{piece(3)}"])


def grammar(seed):
    """Lark with left, right, mutual and hidden recursion, empty rules and rules that never end."""
    pick = random.Random(seed).choice
    names = ["start", "x", "y"]

    def item():
        atom = pick(['"a"', '"b"', '"c"', '"ab"', *names, pick(names)])
        return pick([atom] * 5 + [f"{atom}*", f"{atom}+", f"[{atom}]", f'({atom} | "c" "a")', f"{atom}~1..2"])

    def alternative():
        return " ".join(item() for _ in range(pick([0, 1, 1, 2, 2, 2, 3])))

    return "\n".join(f"{name}: {' | '.join(alternative() for _ in range(pick([2, 3])))}" for name in names)


def overlapping(keys):
    """The regex that older outlines writes for optional lists: an alternative for each key, the rest around it."""
    text = r'"([^"\\\x00-\x1F\x7F-\x9F]|\\["\\])*"'
    members = [rf'[ ]?"{key}"[ ]?:[ ]?\[[ ]?(({text})(,[ ]?({text})){{0,}})?[ ]?\]' for key in keys]
    options = [
        "".join([*(f"({m}[ ]?,)?" for m in members[:i]), member, *(f"([ ]?,{m})?" for m in members[i + 1 :])])
        for i, member in enumerate(members)
    ]
    return rf"\{{({'|'.join(options)})?[ ]?\}}"


def optional_lists(count):
    return {"properties": {f"key{n:04}": {"type": "array", "items": {"type": "string"}} for n in range(count)}}
