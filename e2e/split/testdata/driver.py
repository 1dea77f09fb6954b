"""Answers each line of standard input, a JSON request, with the first column of its rows or with its SQLSTATE."""

import json
import sys
from functools import partial

import psycopg

from all_tenants import on_all_shards
from router import transact


def run(statements: list[str], conn: psycopg.Connection) -> list[str]:
    return [str(row[0]) for sql in statements for row in conn.execute(sql).fetchall()]


for line in sys.stdin:
    request = json.loads(line)
    work = partial(run, request["statements"])
    try:
        rows = transact(request["key"], work) if request["key"] else sum(on_all_shards(work), [])
        print(json.dumps({"rows": rows}), flush=True)
    except psycopg.Error as error:
        print(json.dumps({"error": error.sqlstate or str(error)}), flush=True)
