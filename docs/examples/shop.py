"""A stand-in for your application. It signs merchants up and places orders, and prints each write once it has
committed. It uses the one database at S1_URL or, with --routed, the router. Any error ends it."""

import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial

import psycopg

Work = Callable[[psycopg.Connection], int]
Transact = Callable[[str, Work], int]


def number(conn: psycopg.Connection, sql: str, *values: int) -> int:
    [(result,)] = conn.execute(sql, values).fetchall()
    return int(result)


def sign_up(merchant: int, conn: psycopg.Connection) -> int:
    conn.execute("INSERT INTO merchants (id, name, country) VALUES (%s, 'New', 'VN')", [merchant])
    return number(conn, "INSERT INTO products (merchant_id, title) VALUES (%s, 'Mug') RETURNING id", merchant)


def place_order(merchant: int, conn: psycopg.Connection) -> int:
    product = number(conn, "SELECT id FROM products WHERE merchant_id = %s", merchant)
    order = number(conn, "INSERT INTO orders (merchant_id) VALUES (%s) RETURNING id", merchant)
    item = number(conn, "INSERT INTO order_items (order_id, product_id) VALUES (%s, %s) RETURNING id", order, product)
    conn.execute("INSERT INTO item_notes (item_id, body) VALUES (%s, 'Wrap it')", [item])
    conn.execute("UPDATE merchants SET orders_placed = orders_placed + 1 WHERE id = %s", [merchant])
    return order


def pay(order: int, conn: psycopg.Connection) -> int:
    return number(conn, "UPDATE orders SET status = 'paid' WHERE id = %s RETURNING id", order)


def serve(first: psycopg.Connection, transact: Transact) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    merchants = list(range(1, 31))
    while not stopping.wait(0.02):
        if random.random() < 0.1:
            # The id decides the shard, so it is drawn first. Any shard's sequence will do.
            merchants.append(number(first, "SELECT nextval('merchants_id_seq')"))
            transact(str(merchants[-1]), partial(sign_up, merchants[-1]))
            print("merchant", merchants[-1], flush=True)
        merchant = random.choice(merchants)
        order = transact(str(merchant), partial(place_order, merchant))
        transact(str(merchant), partial(pay, order))
        print("order", merchant, order, flush=True)


def main() -> None:
    with psycopg.connect(os.environ["S1_URL"], autocommit=True) as first:

        def direct(_key: str, work: Work) -> int:
            with first.transaction():
                return work(first)

        if "--routed" in sys.argv:
            import router

            serve(first, router.transact)
            for pool in router.pools.values():
                pool.close()
        else:
            serve(first, direct)


if __name__ == "__main__":
    main()
