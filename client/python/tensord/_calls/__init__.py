"""What each call sends and makes of its replies, for the blocking and the asyncio client alike.

A call is a generator that does no I/O: it yields an Exchange, and is sent the reply or thrown the
error. The client that drives it reads `timeout`, which covers all its exchanges and their retries.
"""
