"""Notices `x[0][1] = 5`, which without views would change only a temporary, and so be lost."""

import dis
import sys

_STORES = {dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap}


def _references(target: object) -> int:
    return sys.getrefcount(target) if hasattr(sys, "getrefcount") else 0


def _count_of_a_temporary() -> int | None:
    """Measured, as it varies among interpreters. None where a variable's is no higher."""
    counts = []

    def count(target: object) -> None:
        counts.append(_references(target))

    class Probe:
        def __setitem__(self, key: int, value: int) -> None:
            count(self)

    Probe()[0] = 0
    variable = Probe()
    variable[0] = 0
    return counts[0] if counts[0] < counts[1] else None


_TEMPORARY = _count_of_a_temporary()


def refuse_temporary(target: object) -> None:
    """To be called straight from `__setitem__`, with its `self`."""
    if _references(target) != _TEMPORARY:
        return
    # A call of x.__setitem__ by name has as few references as a temporary has.
    caller = sys._getframe(1).f_back
    if caller is not None and caller.f_code.co_code[caller.f_lasti] in _STORES:
        raise TypeError(
            "remote arrays have no views, so this would assign to a temporary copy and be lost; "
            "index once, as in x[0, 1] = 5 for x[0][1] = 5"
        )
