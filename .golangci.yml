version: "2"

run:
  timeout: 10m
  build-tags: [long]
  allow-serial-runners: true

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, revive, unconvert, unparam]
  exclusions:
    presets: [comments, std-error-handling]
  settings:
    depguard:
      # Imports point down: e2e, cmd, deploy, the workflows, gsi, sink, capture,
      # the rest of internal, schema. Each rule names a layer, and lists the
      # folders below it, which must not import it. Packages named like
      # stacktest serve tests, and may start servers.
      rules:
        e2e:
          files: ["${base-path}/{cmd,deploy,gsi,sink,capture,internal,schema}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/e2e, desc: imports point down}
        cmd:
          files: ["${base-path}/{deploy,gsi,sink,capture,internal,schema}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/cmd, desc: imports point down}
        deploy:
          files: ["${base-path}/{cmd,gsi,sink,capture,internal,schema}/**", "!**/*test/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/deploy, desc: the product must not contain the local stack}
        workflows:
          files: ["${base-path}/{gsi,sink,capture,internal,schema}/**", "!${base-path}/internal/{reshard,verify,admin}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/internal/reshard, desc: imports point down}
            - {pkg: github.com/shardstream/shardstream/internal/verify, desc: imports point down}
            - {pkg: github.com/shardstream/shardstream/internal/admin, desc: imports point down}
        gsi:
          files: ["${base-path}/{sink,capture,internal,schema}/**", "!${base-path}/internal/{reshard,verify,admin}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/gsi, desc: imports point down}
        sink:
          files: ["${base-path}/{capture,internal,schema}/**", "!${base-path}/internal/{reshard,verify,admin}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/sink, desc: imports point down}
        capture:
          files: ["${base-path}/{internal,schema}/**", "!${base-path}/internal/{reshard,verify,admin}/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/capture, desc: imports point down}
        internal:
          files: ["${base-path}/schema/**", "!$test"]
          deny:
            - {pkg: github.com/shardstream/shardstream/internal, desc: imports point down}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/shardstream/shardstream]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
