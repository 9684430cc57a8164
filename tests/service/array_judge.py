"""Runs one function on NumPy's arrays and on remote ones, and compares all that comes of it."""

import warnings

import numpy as np

import tensord
from tensord import DTYPES, xp

BFLOAT16 = DTYPES["bfloat16"]
ALL_DTYPES = list(DTYPES.values())
ERRORS = (IndexError, OverflowError, TypeError, ValueError, ZeroDivisionError)
EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


def cases(text):
    """Of a table with semicolons and line ends between its entries."""
    return [case.strip() for case in text.strip().replace("\n", ";").split(";")]


def pick(rng, items):
    return items[rng.integers(len(items))]


def small(rng, shape, dtype):
    """Whole numbers, whose sums and products are exact in any order."""
    dtype = np.dtype(dtype)
    low, high = {"b": (0, 2), "u": (0, 4)}.get(dtype.kind, (-3, 4))
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = {0, 1, 2, 3, 7, 64, 100, limits.max, limits.max - 1, limits.min, limits.min + 1}
        return np.array(sorted(values | ({-1, -2, -7} if dtype.kind == "i" else set())), dtype)
    values = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 8, 1000, np.inf]
    return np.array([*values, *(-float(value) for value in values), np.nan]).astype(dtype)


def mismatch(got, want, ulps=0, scale=0):
    """Returns what differs. Floats may be off by `ulps` of themselves, or of `scale`."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if want.dtype.name in EPSILON:
        error = ulps * EPSILON[want.dtype.name]
        with np.errstate(all="ignore"):
            a, b = got.astype(np.float64), want.astype(np.float64)
            wrong = ~np.isclose(a, b, error, error * scale + 1e-300, equal_nan=True)
    else:
        wrong = np.asarray(got != want)
    if wrong.any():
        return f"{got[wrong][:4]}, not {want[wrong][:4]}, at {np.argwhere(wrong)[:4].tolist()}"
    return None


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


class Judge:
    """`check` builds expressions; `finish` computes them in few runs, and reports each mismatch."""

    def __init__(self, client):
        self.client = client
        self.problems = []
        self.pending = []
        self.values = self.errors = 0

    def remote(self, x):
        return xp.asarray(x, device=self.client) if isinstance(x, np.ndarray) else x

    def hidden(self, x):
        """An array whose elements the client cannot see."""
        return self.remote(x[None])[0] if isinstance(x, np.ndarray) else x

    def check(self, label, function, *operands, remote=None, **tolerance):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            want, got = (
                attempt(function, each)
                for each in (operands, remote or [self.hidden(x) for x in operands])
            )
        if isinstance(want, Exception) or isinstance(got, Exception):
            self.errors += 1
            if not any(isinstance(want, kind) and isinstance(got, kind) for kind in ERRORS):
                self.problems.append(f"{label}: {got!r}, but NumPy gives {want!r}")
            return
        for ours, theirs in zip(listed(got), listed(want), strict=True):
            theirs = np.asarray(theirs)
            assert isinstance(ours, tensord.RemoteArray), f"{label} did not stay lazy"
            sizes = zip(ours.shape, theirs.shape, strict=False)
            fits = ours.ndim == theirs.ndim and all(a in (None, b) for a, b in sizes)
            if ours.dtype != theirs.dtype or not fits:
                self.problems.append(f"{label}: {ours}, not {theirs.dtype}{theirs.shape}")
            else:
                self.pending.append((label, self.remote_copy(ours), theirs, tolerance))

    def remote_copy(self, x):
        return xp.asarray(x.copy(), device=self.client)

    def _compute(self, cases):
        try:
            results = tensord.compute(*(case[1] for case in cases))
        except tensord.TensordError as error:
            if len(cases) == 1:
                self.problems.append(f"{cases[0][0]}: {error!r}")
            else:
                self._compute(cases[: len(cases) // 2])
                self._compute(cases[len(cases) // 2 :])
            return
        for (label, _, want, tolerance), got in zip(cases, results, strict=True):
            self.values += 1
            if problem := mismatch(got, want, **tolerance):
                self.problems.append(f"{label}: {problem}")

    def finish(self):
        for start in range(0, len(self.pending), 50):
            self._compute(self.pending[start : start + 50])
        shown = "\n".join(" ".join(problem.split())[:500] for problem in self.problems[:25])
        assert not self.problems, f"{len(self.problems)} differ from NumPy:\n{shown}"
        assert self.values > self.errors / 2, "too few of the cases were valid"


def attempt(function, operands):
    try:
        return function(
            *(x.copy() if isinstance(x, np.ndarray | tensord.RemoteArray) else x for x in operands)
        )
    except ERRORS as error:
        return error
