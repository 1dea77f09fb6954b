openapi: 3.0.3
info:
  title: Shardstream
  version: "1"
  description: >-
    Lookups in global secondary indexes, claims on their keys, and the placement of shard keys.
    A key's values may have any spelling that Postgres reads as a value of the column's type. Errors are RFC 9457 problem documents.
security:
  - bearer: []
  - {}
paths:
  /v1/indexes/{index}/lookup:
    parameters:
      - $ref: "#/components/parameters/index"
      - $ref: "#/components/parameters/after"
      - $ref: "#/components/parameters/timeout"
      - $ref: "#/components/parameters/max_staleness"
      - {name: limit, in: query, description: Matches for each key., schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      - {name: cursor, in: query, description: The `next` of the page before. It needs a single key., schema: {type: string}}
      - name: rows
        in: query
        description: Read each row from its shard, and drop matches that no longer have the key.
        schema: {type: boolean, default: false}
      - name: allow_incomplete
        in: query
        description: Take an empty answer that is marked incomplete, instead of 503.
        schema: {type: boolean, default: false}
      - name: mode
        in: query
        description: "`scatter` asks every shard instead of the index. It needs `api.scatter` and a single key."
        schema: {type: string, enum: [index, scatter], default: index}
      - {name: order, in: query, description: For an index with `order_by`., schema: {type: string, enum: [asc, desc]}}
      - {name: gt, in: query, description: Only rows whose first `order_by` column is above this., schema: {type: string}}
      - {name: gte, in: query, description: Only those where it is at least this., schema: {type: string}}
      - {name: lt, in: query, description: Only those where it is below this., schema: {type: string}}
      - {name: lte, in: query, description: Only those where it is at most this., schema: {type: string}}
      - {name: prefix, in: query, description: Only those where it is text that starts with this., schema: {type: string}}
    get:
      operationId: lookup
      summary: Find the rows that have a key
      parameters:
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: A page of matches, which may be empty.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoIndex"}
        "429": {$ref: "#/components/responses/Overloaded"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/NotReached"}
    post:
      operationId: lookupBatch
      summary: Find the rows of several keys
      description: Keys times `limit` may be at most 100,000.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [keys]
              additionalProperties: false
              properties:
                keys: {type: array, minItems: 1, maxItems: 1000, items: {$ref: "#/components/schemas/Values"}}
      responses:
        "200":
          description: A result for each key, in order.
          content:
            application/json:
              schema:
                type: object
                required: [results, complete, epoch]
                additionalProperties: false
                properties:
                  results: {type: array, items: {$ref: "#/components/schemas/Answer"}}
                  complete: {type: boolean}
                  epoch: {type: integer, format: int64}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoIndex"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Overloaded"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/NotReached"}
  /v1/indexes/{index}/claims:
    parameters:
      - $ref: "#/components/parameters/index"
      - $ref: "#/components/parameters/timeout"
    post:
      operationId: claim
      summary: Reserve a key of a unique index for one write
      description: >-
        After its write, the owner's transaction runs `SELECT clock_timestamp() < $deadline` on the shard,
        and commits only if that is true.
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/max_staleness"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key, owner]
              additionalProperties: false
              description: >-
                The owner is the row that is to have the key, named by its shard key and then the rest of its row key.
                A local row is named by `shard`, and by its row key as `owner`.
              properties:
                key: {$ref: "#/components/schemas/Values"}
                owner: {$ref: "#/components/schemas/Values"}
                shard: {type: string, description: The shard of an owner that is a local row. Leave it out for any other.}
                table: {type: string, description: The owner's table. It is needed if the index has several.}
                ttl: {type: string, default: 10s, description: A duration of up to 1h.}
      responses:
        "200":
          description: The owner had the key already.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Grant"}
        "201":
          description: The key is now reserved.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Grant"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoIndex"}
        "409":
          description: Another row has the key (`urn:shardstream:taken`), or a claim holds it (`urn:shardstream:reserved`).
          content: &problem
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Overloaded"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/NotReached"}
    delete:
      operationId: release
      summary: Give a claim up before its deadline
      parameters:
        - $ref: "#/components/parameters/key"
        - {name: owner, in: query, required: true, schema: {type: array, items: {type: string}}}
        - {name: shard, in: query, description: As in the claim., schema: {type: string}}
        - {name: table, in: query, description: As in the claim., schema: {type: string}}
        - {name: deadline, in: query, description: Release only the claim with this deadline., schema: {type: string, format: date-time}}
      responses:
        "204": {description: "The owner's claim, if it had one, is released."}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NoIndex"}
        "429": {$ref: "#/components/responses/Overloaded"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/placement:
    get:
      operationId: placement
      summary: Which shard owns each shard key
      parameters:
        - {name: after_epoch, in: query, description: Wait for a later epoch than this., schema: {type: integer, format: int64}}
        - {name: timeout, in: query, description: "How long to wait, up to 1m.", schema: {type: string, default: 30s}}
      responses:
        "200":
          description: The latest placement, also when the time has run out.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Routing"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503":
          description: The control database is empty or restored, and too few shards answer to confirm the placement.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
  /v1/route:
    get:
      operationId: route
      summary: The shards that some shard keys are read on and written on
      parameters:
        - name: key
          in: query
          required: true
          description: A shard key, of up to 65,536 bytes, in any spelling that Postgres reads as a value of its type.
          schema: {type: array, minItems: 1, maxItems: 1000, items: {type: string}}
      responses:
        "200":
          description: A route for each key, in order, all under one epoch.
          content:
            application/json:
              schema:
                type: object
                required: [epoch, routes]
                additionalProperties: false
                properties:
                  epoch: {type: integer, format: int64}
                  routes: {type: array, items: {$ref: "#/components/schemas/Route"}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503":
          description: The placement cannot be confirmed, as for `/v1/placement`. Or only a shard can judge a key, and none answers.
          content: *problem
  /v1/status:
    get:
      operationId: status
      summary: The pipeline's state
      responses:
        "200":
          description: What `shardstream status --json` prints, and the columns of each index.
          content: &object
            application/json:
              schema: {type: object}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      responses:
        "200": {description: The text format.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /openapi.yaml:
    get:
      operationId: openapi
      summary: This document
      responses:
        "200": {description: OpenAPI 3.0 in YAML.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /healthz:
    get:
      operationId: health
      summary: Whether this process's roles are making progress
      security: []
      responses:
        "200": {description: They are., content: *object}
        "503": {$ref: "#/components/responses/Unavailable"}
  /readyz:
    get:
      operationId: ready
      summary: Whether this process takes requests. Lag never fails it.
      security: []
      responses:
        "200": {description: It does., content: *object}
  /livez:
    get:
      operationId: live
      summary: Whether this process is running
      security: []
      responses:
        "200": {description: It is., content: *object}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "One of `api.tokens`, if any are set."}
  parameters:
    index: {name: index, in: path, required: true, schema: {type: string}}
    key:
      name: key
      in: query
      required: true
      description: One value for each column of the index, of up to 65,536 bytes.
      schema: {type: array, items: {type: string}}
    after:
      name: after
      in: query
      description: Writes to wait for, each a shard and its `pg_current_wal_insert_lsn()` after the commit.
      schema: {type: array, items: {type: string, example: "s1:0/16B3748"}}
    timeout: {name: timeout, in: query, description: "For the whole request, up to 1m.", schema: {type: string, default: 5s}}
    max_staleness:
      name: max_staleness
      in: query
      description: How far the index may be behind a shard and still be complete. The default is `api.max_staleness`.
      schema: {type: string, example: 30s}
  responses:
    BadRequest: {description: The request is malformed or above a limit., content: *problem}
    Unauthorized: {description: The token is missing or wrong., content: *problem}
    Forbidden: {description: "The token lacks the right or the index, or the request comes from another site's page, or without tokens names a host that is not loopback.", content: *problem}
    NoIndex: {description: There is no such index., content: *problem}
    TooLarge: {description: The body is above 4 MiB., content: *problem}
    TooSlow: {description: The body did not arrive within 10 seconds., content: *problem}
    NotReached: {description: "The index did not get a write in time (`urn:shardstream:not-reached`).", content: *problem}
    Overloaded:
      description: Too many requests are waiting for the same store or shard, or those in flight take all of `api.max_memory`.
      headers: &retry
        Retry-After: {required: true, schema: {type: integer}}
      content: *problem
    Unavailable:
      description: The index cannot tell that there is no match (`urn:shardstream:incomplete`), or a server does not answer.
      headers: *retry
      content: *problem
  schemas:
    Values:
      description: A value, or a list of them for several columns.
      oneOf:
        - {$ref: "#/components/schemas/Value"}
        - {type: array, items: {$ref: "#/components/schemas/Value"}}
    Value:
      description: A number keeps all of its digits.
      oneOf: [{type: string}, {type: number}, {type: boolean}]
    Answer:
      type: object
      required: [matches, complete, as_of, next]
      additionalProperties: false
      properties:
        matches: {type: array, items: {$ref: "#/components/schemas/Match"}}
        complete: {type: boolean, description: The answer covers every row committed before `as_of`.}
        lagging: {type: array, items: {$ref: "#/components/schemas/Lag"}}
        as_of: {type: string, format: date-time, nullable: true}
        next: {type: string, nullable: true, description: The cursor of the following page.}
        epoch: {type: integer, format: int64, description: The placement that named the shards. A batch gives it once.}
    Match:
      type: object
      required: [shard, shard_key, key, include]
      additionalProperties: false
      properties:
        shard: {type: string, description: The shard to read the row from.}
        table: {type: string, description: Given if the index lists its tables under `from`.}
        shard_key: {type: string, nullable: true, description: "It is null for a local or a reference row. With one schema a tenant, it is the schema."}
        key: {type: object, description: "The row key: the primary key, or else a unique index's columns.", additionalProperties: {type: string}}
        include: {type: object}
        row: {type: object}
    Lag:
      type: object
      required: [shard, reason]
      additionalProperties: false
      properties:
        shard: {type: string}
        reason: {type: string, enum: [loading, stale, paused, unanswered]}
        detail: {type: string}
    Grant:
      type: object
      required: [state, deadline]
      additionalProperties: false
      properties:
        state: {type: string, enum: [reserved, confirmed]}
        deadline: {type: string, format: date-time, nullable: true, description: "It is null once confirmed, when the owner's row has the key."}
    Route:
      type: object
      required: [key, read, write]
      additionalProperties: false
      properties:
        key: {type: string, description: The key as Postgres prints it.}
        read: {type: string, nullable: true, description: "It differs from `write` after `reshard switch-reads`."}
        write: {type: string, nullable: true, description: Both are null if the placement does not place the key.}
    Routing:
      type: object
      required: [pipeline, epoch, shards, placement]
      properties:
        pipeline: {type: string, description: "The configuration's `name`."}
        epoch: {type: integer, format: int64}
        shards: {type: array, items: {type: string}}
        placement: {type: object, nullable: true, description: "The rule, as `placement` in the configuration."}
        grouped:
          type: object
          description: >-
            The real Routing, if that has groups, and a move is open or `after_epoch` was given.
            `placement` is then null here, so that a router which knows nothing of groups places no key.
        move:
          type: object
          description: A change of placement under way. A key stays with its old owner until its unit is listed.
          required: [id, shards, placement, buckets]
          properties:
            id: {type: integer, format: int64}
            shards: {type: array, items: {type: string}}
            placement: {type: object}
            buckets: {type: integer}
            reads: {type: array, items: {$ref: "#/components/schemas/Unit"}}
            writes: {type: array, items: {$ref: "#/components/schemas/Unit"}}
    Unit:
      type: object
      description: The keys that go from one shard to another, and whose SHA-256 ends in a byte that is `bucket` modulo `buckets`.
      required: [from, to, bucket]
      properties:
        from: {type: string}
        to: {type: string}
        bucket: {type: integer}
    Problem:
      type: object
      required: [type, title, status, detail]
      additionalProperties: false
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        complete: {type: boolean}
        lagging: {type: array, items: {$ref: "#/components/schemas/Lag"}}
