"""Runs each transaction on the shard that owns its key. Needs psycopg 3 and psycopg-pool."""

import json
import os
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote
from urllib.request import urlopen

import psycopg
from psycopg_pool import ConnectionPool

T = TypeVar("T")
CHECKS = "shardstream__app_" + os.environ["PIPELINE"]
pools = {name: ConnectionPool(os.environ[name.upper() + "_URL"], open=True) for name in os.environ["SHARDS"].split()}
owners: dict[str, str] = {}


def route(key: str) -> str:
    with urlopen(f"http://{os.environ['API']}/v1/route?key={quote(key)}", timeout=5) as answer:
        return str(json.load(answer)["routes"][0]["write"])


def transact(key: str, work: Callable[[psycopg.Connection], T]) -> T:
    shard, deadline = owners.get(key) or route(key), time.monotonic() + 30
    while True:
        try:
            with pools[shard].connection() as conn:  # commits, or rolls back on an exception
                conn.execute(f"SELECT {CHECKS}.require_owner(%s)", [key])
                owners[key] = shard
                return work(conn)
        except psycopg.Error as error:
            owners.pop(key, None)
            refusal = json.loads(error.diag.message_detail or "{}") if error.sqlstate == "SS421" else {}
            if not (refusal.get("owner") and refusal["epoch"]) or time.monotonic() > deadline:
                raise
            shard = refusal["owner"]
            time.sleep(0.005)  # in a cutover, each of two shards can name the other for a moment
