"""The grammar compilers that servers use, over a real vocabulary. Each compiles a schema or raises.

Compile time depends on the vocabulary. `tests.grammars.compilers` judges languages alone, over bytes, with no model.
"""

import json
from functools import cache
from pathlib import Path

from tests.support.needs import MODEL

_END = 2


@cache
def _tokenizer_json():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MODEL, "tokenizer.json")).read_text("utf-8")


def _tokens():
    """The bytes of each token by id; special tokens are empty."""
    tokenizer = json.loads(_tokenizer_json())
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    byte_of = {chr(byte): byte for byte in shown} | {chr(256 + index): byte for index, byte in enumerate(hidden)}
    special = {token["id"] for token in tokenizer["added_tokens"]}
    ordered = sorted(tokenizer["model"]["vocab"].items(), key=lambda pair: pair[1])
    return [b"" if index in special else bytes(map(byte_of.get, text)) for text, index in ordered]


@cache
def llguidance():
    from llguidance import LLMatcher, LLTokenizer

    tokenizer = LLTokenizer(_tokenizer_json(), eos_token=_END)

    def compile_(schema):
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(json.dumps(schema)), log_level=0)
        matcher.compute_bitmask()
        if matcher.is_error():
            raise ValueError(matcher.get_error())

        def accepts(text):
            copy = matcher.deep_copy()
            return copy.consume_tokens(tokenizer.tokenize_str(text)) and copy.is_accepting()

        return accepts

    return compile_


@cache
def xgrammar():
    import xgrammar as library

    info = library.TokenizerInfo(_tokens(), stop_token_ids=[_END])
    compiler = library.GrammarCompiler(info, max_threads=1, cache_enabled=False)

    def compile_(schema):
        grammar = compiler.compile_json_schema(json.dumps(schema))

        def accepts(text):
            matcher = library.GrammarMatcher(grammar)
            return matcher.accept_string(text) and matcher.accept_token(_END)

        return accepts

    return compile_


@cache
def outlines_vocabulary():
    from outlines_core import Vocabulary

    return Vocabulary(_END, {token: [index] for index, token in enumerate(_tokens()) if token})


def outlines():
    import regex
    from outlines_core import Index
    from outlines_core.json_schema import build_regex_from_schema

    vocabulary = outlines_vocabulary()

    def compile_(schema):
        pattern = build_regex_from_schema(json.dumps(schema))
        Index(pattern, vocabulary)
        return lambda text: regex.fullmatch(pattern, text) is not None

    return compile_


COMPILERS = {"local": llguidance, "vllm": xgrammar, "sglang": xgrammar, "tgi": outlines}
