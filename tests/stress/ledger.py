"""A writer of durable names that knows, by NumPy, what each of them must hold."""

import numpy as np

import tensord
from tensord import Graph, Node, Ref

# The smallest table whose updates are logged, in so few rows that its log is often folded.
ROWS, WIDTH = 16, 4096


class WrongError(Exception):
    """The server holds what no order of the writes could have left."""


def same(one, other):
    return one.keys() == other.keys() and all(
        one[name].dtype == other[name].dtype and np.array_equal(one[name], other[name])
        for name in one
    )


class Ledger:
    """Each write returns whether it succeeded. A state has all of the ledger's names at once, so a
    write that took effect in part matches none. A program is there as its answer to 0."""

    def __init__(self, prefix, seed):
        self.prefix = prefix
        self.rng = np.random.default_rng(seed)
        self.state = {}
        self.versions = {}
        #: Other states that a restart may bring, from writes whose end is not known.
        self.possible = []
        self.acknowledged = 0
        self.errors = []

    def _write(self, call, **changes):
        after = {name: value for name, value in (self.state | changes).items() if value is not None}
        try:
            stored = call()
        except tensord.TensordError as error:
            self.errors.append(error)
            if error.reason in ("", "COMMIT_UNCERTAIN"):
                self.possible.append(after)
            return False
        self.state, self.possible = after, []
        for each in stored if isinstance(stored, tuple) else (stored,):
            if isinstance(each, tensord.RemoteArray):
                self.versions[each.name.removeprefix(self.prefix)] = each.version
        self.acknowledged += 1
        return True

    def _numbers(self, *shape):
        return self.rng.integers(-1000, 1000, shape, np.int32)

    def put(self, client, name="blob", shape=None):
        value = self._numbers(*shape or (int(2 ** self.rng.uniform(0, 16)),))
        return self._write(
            lambda: client.put(self.prefix + name, value, durable=True), **{name: value}
        )

    def put_table(self, client):
        return self.put(client, "table", (ROWS, WIDTH))

    def update(self, client, rows=None):
        if "table" not in self.state:
            return self.put_table(client)
        ids = self.rng.integers(0, ROWS, rows or self.rng.integers(1, 3))
        values, table = self._numbers(len(ids), WIDTH), self.state["table"].copy()
        np.add.at(table, ids, values)
        name = self.prefix + "table"
        return self._write(
            lambda: client.run("update_rows", Ref(name), ids, values, mode="add", store_as=name),
            table=table,
        )

    def store_two_and_release(self, client):
        x = self._numbers(100)
        nodes = [Node("neg", "x", "left"), Node("abs", "x", "right")]
        options = {
            "outputs": ["left", "right"],
            "store_as": [self.prefix + "left", self.prefix + "right"],
            "release": self.prefix + "blob",
        }
        return self._write(
            lambda: client.run(nodes, x=x, durable=True, **options),
            left=-x,
            right=abs(x),
            blob=None,
        )

    def delete_two(self, client):
        if "left" not in self.state:
            return self.store_two_and_release(client)
        names = self.prefix + "left", self.prefix + "right"
        return self._write(lambda: client.delete(*names), left=None, right=None)

    def load(self, client):
        offset = self._numbers(3)
        graph = Graph("x", [Node("add", ["x", "c"], "y")], constants={"c": offset})
        name = self.prefix + "program"
        return self._write(lambda: client.load(name, graph, durable=True), program=offset)

    def unload(self, client):
        if "program" not in self.state:
            return self.load(client)
        return self._write(lambda: client.unload(self.prefix + "program"), program=None)

    def any_write(self, client):
        writes = [self.update] * 8 + [self.put, self.store_two_and_release] * 2
        writes += [self.put_table, self.delete_two, self.load, self.unload]
        return writes[self.rng.integers(len(writes))](client)

    def _served(self, client):
        state, versions = {}, {}
        for each in client.list(prefix=self.prefix):
            name = each.name.removeprefix(self.prefix)
            state[name], versions[name] = client.get(each.name), each.version
        try:
            program = client.program(self.prefix + "program")
        except tensord.NotFoundError:
            return state, versions
        return state | {"program": client.run(program, np.zeros(3, np.int32))}, versions

    def check_running(self, client):
        """A write that failed must have left the old values."""
        if not same(self._served(client)[0], self.state):
            raise WrongError(f"{self.prefix} is not as its last acknowledged write left it")

    def check_restarted(self, client):
        """Returns whether a write that was not acknowledged has taken effect."""
        served, versions = self._served(client)
        as_acknowledged = same(served, self.state)
        if not as_acknowledged and not any(same(served, state) for state in self.possible):
            raise WrongError(f"{self.prefix} has lost a write, or holds part of one")
        # A write that happened to change no value still changes the version.
        if not self.possible and not versions.items() <= self.versions.items():
            raise WrongError(f"{self.prefix} has versions {versions}, not {self.versions}")
        self.state, self.versions, self.possible = served, versions, []
        return not as_acknowledged
