"""The lazy arrays of an asyncio client."""

import asyncio

import numpy as np
import pytest

import tensord
import tensord.aio
from harness import PATIENCE, wait_until
from tensord import xp

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def run(server, body):
    async def main():
        async with tensord.aio.connect(server.address, timeout=PATIENCE) as client:
            await body(client, await client.put("table", TABLE))

    asyncio.run(main())


def test_each_call_is_awaited(server):
    async def body(client, w):
        v = w[[1, -1]].mean(axis=0)
        want = TABLE[[1, -1]].mean(axis=0)
        assert np.array_equal(await v.numpy(), want)
        assert np.array_equal(await w.numpy(), TABLE)
        assert np.array_equal(await tensord.compute(v, -v), [want, -want])
        assert "gather_reduce" in repr(await v.explain())
        assert np.array_equal(await client.run("neg", v), -want)
        assert np.array_equal(await xp.op("scale", v, scale=2).numpy(), 2 * want)
        kept = await (v + 1).keep()
        assert (await (kept * 2).store("result")).name == "result"
        assert np.array_equal(await client.get("result"), 2 * want + 2)
        with pytest.raises(TypeError, match="await"):
            float(v[0])
        await client.put("table", TABLE)
        with pytest.raises(tensord.AbortedError, match="was replaced"):
            await v.numpy()

    run(server, body)


def test_a_traced_function_is_awaited(server):
    async def body(client, w):
        pool = client.trace(batch=True)(lambda ids: w[ids].sum(1))
        for _ in range(2):
            results = await asyncio.gather(*(pool([[i, 0]] * i) for i in range(1, 5)))
            for i, result in enumerate(results, 1):
                assert np.array_equal(result, [TABLE[i] + TABLE[0]] * i)
            await client.unload(*await client.programs())

    run(server, body)


def test_a_cancelled_task_loses_no_kept_array_and_leaks_none(server):
    async def body(client, w):
        kept = await (w + 1).keep()
        tasks = [asyncio.ensure_future((xp.tile(kept, 10_000) + i).keep()) for i in range(8)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(outcome, asyncio.CancelledError) for outcome in outcomes)
        del task, tasks, outcomes
        assert np.array_equal(await kept.numpy(), TABLE + 1)
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes") < 1 << 20, "they are free")

    run(server, body)
