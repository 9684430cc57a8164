"""The short version of each trial, and proof that the soak's checks can fail."""

import asyncio

import numpy as np
import pytest

import pressure
import scaling
import soak
import soak_actions
from soak_client import Client
from soak_server import soak_server
from trial import Settings, gauges_return


@pytest.fixture(scope="module")
def settings(pytestconfig):
    return Settings(pytestconfig.getoption("--bin-dir").resolve(), short=True)


def passes(findings):
    findings = list(findings)
    assert findings
    assert [finding for finding in findings if not finding.ok] == []


@pytest.mark.parametrize("emulated", [False, True])
def test_soak(settings, emulated):
    passes(soak.soak(settings, emulated))


def test_sigterm(settings):
    passes(pressure.sigterm(settings))


@pytest.mark.release_only
@pytest.mark.parametrize("trial", [pressure.overload, pressure.neighbour, scaling.scale])
def test_trial(settings, trial):
    passes(trial(settings))


def flip_last_bit(message):
    """Damages the last element of every payload in a reply."""
    for field, value in message.ListFields():
        if field.name == "raw_output_contents":
            value[0] = flipped(value[0])
        elif field.type == field.TYPE_BYTES:
            setattr(message, field.name, flipped(value))
        elif field.name == "number_value":
            message.number_value += 1
        elif field.type == field.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                flip_last_bit(inner)
    return message


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.release_only
def test_the_checks_see_a_flipped_bit_a_lost_update_and_a_leak(settings):
    class Deceived(Client):
        received = staticmethod(flip_last_bit)

    async def deceive(target):
        async with Deceived(target, 0, 1).connected() as client:
            for action in soak_actions.ACTIONS:
                for _ in range(20):
                    if not client.tally.outcomes[action.__name__, "wrong"]:
                        await client.perform(action)
        return {name for name, outcome in client.tally.outcomes if outcome == "wrong"}

    async def lose_updates(target):
        async with Client(target, 1, 1).connected() as client:
            await soak_actions.set_up(client)
            for _ in range(20):
                await client.perform(soak_actions.update_in_place)
            assert not client.tally.wrong
            await soak_actions.set_up(client)
            await client.perform(soak_actions.update_in_place)
        return client.tally.wrong

    with soak_server(settings, 2) as (server, target):
        soak.for_each_tenant(target, soak_actions.set_up)
        with_payloads = {action.__name__ for action in soak_actions.ACTIONS} - {"bad_request"}
        assert asyncio.run(deceive(target)) == with_payloads
        (complaint,) = asyncio.run(lose_updates(target))
        assert "holds 1 after" in complaint
        assert "tensord_resident_bytes" in gauges_return(server, patience=0).showed


def test_memory_that_keeps_growing_is_not_flat():
    warm_up = np.linspace(0, 200, 100)
    assert soak.memory_is_flat([*warm_up, *[200] * 300]).ok
    assert not soak.memory_is_flat([*warm_up, *np.linspace(200, 260, 300)]).ok
