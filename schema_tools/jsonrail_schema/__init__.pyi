from ._errors import JsonrailError, SchemaError
from ._flattening._flat import Change
from ._grammars._cost import Cost, estimate_cost
from ._grammars._schemas import to_gbnf, to_regex
from ._rewrite._plan import Plan, simplify

__all__ = ["Change", "Cost", "JsonrailError", "Plan", "SchemaError", "estimate_cost", "simplify", "to_gbnf", "to_regex"]
