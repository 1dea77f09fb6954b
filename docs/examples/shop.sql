-- A shop in one database, as it might be before anyone thought of shards.
CREATE TABLE schema_migrations (version text PRIMARY KEY);
CREATE TABLE countries (code text PRIMARY KEY, name text NOT NULL);
CREATE TABLE merchants (
    id            serial PRIMARY KEY,
    name          text    NOT NULL,
    country       text    NOT NULL REFERENCES countries,
    orders_placed integer NOT NULL DEFAULT 0
);
CREATE TABLE products (
    id          serial PRIMARY KEY,
    merchant_id integer NOT NULL REFERENCES merchants,
    title       text    NOT NULL
);
CREATE TABLE orders (
    id          bigserial PRIMARY KEY,
    merchant_id integer NOT NULL REFERENCES merchants,
    status      text    NOT NULL DEFAULT 'new'
);
CREATE TABLE order_items (
    id         serial PRIMARY KEY,
    order_id   bigint  NOT NULL REFERENCES orders ON DELETE CASCADE,
    product_id integer NOT NULL REFERENCES products
);
CREATE TABLE item_notes (
    id      integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    item_id integer NOT NULL REFERENCES order_items ON DELETE CASCADE,
    body    text    NOT NULL
);
CREATE INDEX ON products (merchant_id);
CREATE INDEX ON orders (merchant_id);
CREATE INDEX ON order_items (order_id);
CREATE INDEX ON item_notes (item_id);

INSERT INTO schema_migrations VALUES ('001');
INSERT INTO countries VALUES ('DE', 'Germany'), ('VN', 'Vietnam');
INSERT INTO merchants (name, country) SELECT 'Merchant ' || n, 'DE' FROM generate_series(1, 30) n;
INSERT INTO products (merchant_id, title) SELECT id, 'Mug' FROM merchants;
