"""Runs a job on every shard, in such a way that it meets each tenant once, even during a move."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import psycopg

from router import CHECKS, pools

T = TypeVar("T")


def on_all_shards(work: Callable[[psycopg.Connection], T]) -> list[T]:
    with ExitStack() as transactions:
        conns = [transactions.enter_context(pools[name].connection()) for name in sorted(pools)]
        for conn in conns:
            conn.execute(f"SELECT {CHECKS}.hold_cutovers()")
        return [work(conn) for conn in conns]
