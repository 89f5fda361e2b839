"""Automata for expressions and grammars. They match a text, count states, and intersect expressions."""
