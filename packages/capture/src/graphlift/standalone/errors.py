"""The errors of exported programs."""


class ConstraintError(ValueError):
    """An exported program was called with inputs that it wasn't exported for."""


class NotStandalone(Exception):
    """The program depends on a Python object that it can't do without. The message says which."""
