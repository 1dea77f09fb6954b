name: shop
kafka: {brokers: ["kafka:9092"]}
shards:
  s1: {url: "postgres://postgres:${DATABASE_PASSWORD}@shard1/shop"}
  s2: {url: "postgres://postgres:${DATABASE_PASSWORD}@shard2/shop"}
tables:
  merchants: {shard_key: merchant_id}
  orders: {shard_key: merchant_id}
  order_items: {shard_key: merchant_id}
gsi:
  stores:
    g1: {url: "postgres://postgres:${DATABASE_PASSWORD}@index/shop"}
  indexes:
    orders_by_email: {table: orders, columns: [customer_email], normalize: [trim, lower], include: [status]}
search:
  url: http://elasticsearch:9200
  tables: {orders: {}}
analytics:
  url: "clickhouse://shop:${DATABASE_PASSWORD}@clickhouse:9000"
  tables: {orders: {}, order_items: {}}
api:
  listen: 0.0.0.0:8080
  tokens: ["${SHARDSTREAM_TOKEN}"]
