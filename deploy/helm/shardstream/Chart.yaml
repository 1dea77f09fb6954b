apiVersion: v2
name: shardstream
description: Change data capture for sharded PostgreSQL, with a deployment for each role
version: 0.1.0
# For the sleep before a pod stops.
kubeVersion: ">=1.30.0-0"
