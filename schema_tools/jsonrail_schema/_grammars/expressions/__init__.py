"""The expression tree, grammars made of such trees, and what can be worked out from either without an automaton."""
