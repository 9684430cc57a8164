"""Lazy arrays: expressions, NumPy's rules for them, and their way to the server."""

# The modules here import RemoteArray, whose methods call them. This settles who goes first.
import tensord._remote  # noqa: F401
