"""Real compilers, each as a function from a constraint to a test of whole texts. The vocabulary is the 256 bytes."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support import needs


def python_regex(pattern):
    compiled = re.compile(pattern)
    return lambda text: compiled.fullmatch(text) is not None


def interegular_regex(pattern):
    import interegular

    return interegular.parse_pattern(pattern).to_fsm().accepts


def outlines_regex(pattern):
    from outlines_core import Index, Vocabulary

    index = Index(pattern, Vocabulary(256, {bytes([byte]): [byte] for byte in range(256)}))

    def accepts(text):
        state = index.get_initial_state()
        for byte in text.encode():
            if (state := index.get_next_state(state, byte)) is None:
                return False
        return index.is_final_state(state)

    return accepts


def outlines_schema(schema):
    from outlines_core.json_schema import build_regex_from_schema

    return outlines_regex(build_regex_from_schema(json.dumps(schema)))


@cache
def _xgrammar_compiler():
    import xgrammar

    tokens = xgrammar.TokenizerInfo([bytes([byte]) for byte in range(256)] + [b"<end>"], stop_token_ids=[256])
    return xgrammar.GrammarCompiler(tokens, max_threads=1, cache_enabled=False)


def _xgrammar(compiled):
    import xgrammar

    def accepts(text):
        matcher = xgrammar.GrammarMatcher(compiled)
        return all(map(matcher.accept_token, text.encode())) and matcher.is_completed()

    return accepts


def xgrammar_regex(pattern):
    return _xgrammar(_xgrammar_compiler().compile_regex(pattern))


def xgrammar_gbnf(grammar):
    return _xgrammar(_xgrammar_compiler().compile_grammar(grammar))


def xgrammar_schema(schema):
    return _xgrammar(_xgrammar_compiler().compile_json_schema(json.dumps(schema, ensure_ascii=False)))


@cache
def _byte_tokenizer():
    from llguidance import LLTokenizer

    return LLTokenizer("byte")


def _llguidance(kind, text):
    from llguidance import LLMatcher, grammar_from

    start = LLMatcher(_byte_tokenizer(), grammar_from(kind, text), log_level=0)
    assert not start.is_error(), start.get_error()

    def accepts(text):
        matcher = start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    return accepts


def llguidance_regex(pattern):
    return _llguidance("regex", pattern)


def llguidance_lark(grammar):
    return _llguidance("lark", grammar)


def llguidance_gbnf(grammar):
    return _llguidance("gbnf", grammar)


def llguidance_schema(schema):
    return _llguidance("json_schema", json.dumps(schema))


@cache
def _llama_process():
    program = os.environ.get("JSONRAIL_LLAMA_SERVER") or shutil.which("llama-server")
    libraries = sorted(Path(program).resolve().parent.parent.glob("lib/libllama.so")) if program else []
    if not libraries:
        needs.missing("set JSONRAIL_LLAMA_SERVER to a llama-server that has lib/libllama.so beside its folder")
    command = [sys.executable, Path(__file__).with_name("llama_grammar.py"), libraries[0]]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def llamacpp_gbnf(grammar):
    process = _llama_process()

    def accepts(text):
        print(json.dumps([grammar, text]), file=process.stdin, flush=True)
        try:
            verdict = json.loads(process.stdout.readline())
        except BaseException:
            # After a crash or a timeout, later tests need a process that is in step.
            process.kill()
            _llama_process.cache_clear()
            raise
        assert verdict is not None, f"llama.cpp refused:\n{grammar}"
        return verdict

    return accepts


def recogniser(syntax):
    from jsonrail_schema._grammars._recogniser import Recogniser

    def compiled(source):
        def accepts(text):
            run = Recogniser(source, syntax)
            run.feed(text)
            return run.accepts()

        return accepts

    return compiled


REGEX_COMPILERS = [python_regex, interegular_regex, outlines_regex, xgrammar_regex, llguidance_regex]
GBNF_COMPILERS = [llamacpp_gbnf, xgrammar_gbnf]
