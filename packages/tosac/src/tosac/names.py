"""Names in a compiled program that the user does not choose."""

FORWARD = "forward"
"""The method of a model that has only one."""
RESET = "reset"
"""The method that gives every state its initial value."""
MARK = "tosac:initialized"
"""The state that says whether the others have been given their initial values."""
TOKEN = "tosac:loaded"
"""The state that loading the first method writes. Another method that does not find it has other arenas."""

# Why a program ends a call with an error.
BAD_INDEX = "an index is out of range"
DIVISION_BY_ZERO = "an integer is divided by zero"
NOT_LOADED = "the program's first method with state has not been loaded with this method's arenas"
