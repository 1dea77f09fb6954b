name: shop
kafka:
  brokers: "${KAFKA_BROKERS}"
shards:
  s1: {url: "${s1}"}
  s2: {url: "${s2}"}
placement:
  ring: {vnodes: 256}
tables:
  merchants: {shard_key: merchant_id}
  orders: {shard_key: merchant_id}
  order_items: {shard_key: merchant_id}
gsi:
  stores:
    g1: {url: "${g1}"}
    g2: {url: "${g2}"}
  indexes:
    orders_by_email: {table: orders, columns: [customer_email], normalize: [trim, lower], include: [status]}
    merchants_by_email: {table: merchants, columns: [owner_email], normalize: [trim, lower], unique: true}
search:
  url: "${ELASTICSEARCH_URL}"
  tables: {orders: {}}
analytics:
  url: "${CLICKHOUSE_URL}"
  tables: {merchants: {}, orders: {}, order_items: {}}
api:
  listen: "${LISTEN}"
