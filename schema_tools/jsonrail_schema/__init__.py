"""Rewrite a JSON Schema into a form that a server can take, and map values back."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, which spares a program the parts that it never touches.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
