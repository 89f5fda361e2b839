"""Regexes and grammars: written from schemas, converted between syntaxes, costed, and matched as text arrives.

Everything goes through the one tree in `expressions`. The other folders read a syntax into it, or make something of it:

    regex        `regex_syntax`                            `regex_syntax`     regex
    Lark, GBNF   `grammar_syntax`  ->  `expressions`  ->   `grammar_syntax`   Lark, GBNF
    JSON Schema  `json_text`                               `automata`         a verdict on a text, or a count of states

The modules beside this one join those steps into the functions that the other packages call.
"""
