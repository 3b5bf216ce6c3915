"""The error that users see."""


class ArmPassError(Exception):
    """A user's mistake or a stated limit. The message names the cause, the remedy and, if known, the model's line."""
