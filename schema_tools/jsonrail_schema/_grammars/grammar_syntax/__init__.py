"""Reads Lark and GBNF into rules, and prints rules in either syntax so that the servers' compilers take them."""
