"""Shared memory: a `region` is one file, the `pool` has a client's, a `placement` one call's."""
