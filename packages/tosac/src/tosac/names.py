"""Names in a compiled program that the user does not choose."""

FORWARD = "forward"
"""The method of a model that has only one."""
RESET = "reset"
"""The method that gives every state its initial value."""
MARK = "tosac:initialized"
"""The state that says whether the others have been given their initial values."""
