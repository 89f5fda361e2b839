"""Turns files into text that knows its pages, and the box of each word on them.

`_document` has the public class, `_formats` a reader for each kind of file, and `_contents` what they all give.
"""

from jsonrail._documents._contents import SEPARATOR, Contents, data_url
from jsonrail._documents._document import Document, contents_of, document_of
from jsonrail._documents._formats import IMAGE_TYPES, SUFFIXES, TEXT_SUFFIXES, check_size, read_bytes

__all__ = [
    "IMAGE_TYPES",
    "SEPARATOR",
    "SUFFIXES",
    "TEXT_SUFFIXES",
    "Contents",
    "Document",
    "check_size",
    "contents_of",
    "data_url",
    "document_of",
    "read_bytes",
]
