# A configuration for the chart: helm install ... --set-file config=<this file>
# /etc/secrets/ holds the keys of the Secret that secretName names.
name: shop
kafka:
  brokers: ["kafka-1.example:9096", "kafka-2.example:9096", "kafka-3.example:9096"]
  tls: true
  sasl: {mechanism: scram-sha-512, username: shardstream, password: "${file:/etc/secrets/kafka-password}"}
shards:
  s1: {url: "postgres://shardstream:${file:/etc/secrets/postgres-password}@db1.example/shop?sslmode=verify-full&sslrootcert=/etc/secrets/ca.pem"}
  s2: {url: "postgres://shardstream:${file:/etc/secrets/postgres-password}@db2.example/shop?sslmode=verify-full&sslrootcert=/etc/secrets/ca.pem"}
tables:
  orders: {shard_key: merchant_id}
gsi:
  stores:
    g1: {url: "postgres://shardstream:${file:/etc/secrets/postgres-password}@index.example/gsi?sslmode=verify-full&sslrootcert=/etc/secrets/ca.pem"}
  indexes:
    orders_by_email: {table: orders, columns: [customer_email], normalize: [trim, lower]}
api:
  tokens:
    - "${file:/etc/secrets/api-token}"
    - {token: "${file:/etc/secrets/metrics-token}", allow: [metrics]}
