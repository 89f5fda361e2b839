"""llama.cpp's grammar matcher, without a model. Reads lines of [grammar, text]; prints true, false, or null if refused.

It is a process of its own because the library needs its own C++ runtime and aborts on some errors.
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_uint32, c_void_p


def main(path):
    library = ctypes.CDLL(path)

    def function(name, result, *arguments):
        return ctypes.CFUNCTYPE(result, *arguments)((name, library))

    create = function(
        "_Z23llama_grammar_init_implPK11llama_vocabPKcS3_bPS3_mPKim",
        *(c_void_p, c_void_p, c_char_p, c_char_p, c_bool, c_void_p, c_size_t, c_void_p, c_size_t),
    )
    accept = function("_Z20llama_grammar_acceptP13llama_grammarj", None, c_void_p, c_uint32)
    stacks = function("_Z24llama_grammar_get_stacksP13llama_grammar", POINTER(c_size_t), c_void_p)
    free = function("_Z23llama_grammar_free_implP13llama_grammar", None, c_void_p)

    for line in sys.stdin:
        source, text = json.loads(line)
        verdict = None
        if grammar := create(None, source.encode(), b"root", False, None, 0, None, 0):
            for character in text:
                accept(grammar, ord(character))
            # A vector of vectors, each three pointers: begin, end, capacity. An empty stack is a finished parse.
            begin, end = stacks(grammar)[:2]
            words = (c_size_t * ((end - begin) // ctypes.sizeof(c_size_t))).from_address(begin) if begin else []
            verdict = any(first == last for first, last in zip(words[::3], words[1::3], strict=True))
            free(grammar)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
