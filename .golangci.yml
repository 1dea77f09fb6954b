version: "2"

run:
  timeout: 10m
  build-tags: [long]
  allow-serial-runners: true

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, lll, misspell, revive, unconvert, unparam]
  exclusions:
    presets: [comments, std-error-handling]
  settings:
    lll: {line-length: 120, tab-width: 4}
    depguard:
      # Imports point down: e2e, deploy, cmd, gsi, sink, capture, internal, schema.
      # Each rule keeps the folders below a layer from importing it. Tests, and
      # the packages named like sinktest that serve them, may start servers.
      rules:
        e2e:
          files: ["${base-path}/{deploy,cmd,gsi,sink,capture,internal,schema}/**"]
          deny: [{pkg: github.com/shardstream/shardstream/e2e, desc: imports point down}]
        deploy:
          files: ["${base-path}/{cmd,gsi,sink,capture,internal,schema}/**", "!$test", "!**/*test/**"]
          deny: [{pkg: github.com/shardstream/shardstream/deploy, desc: imports point down}]
        cmd:
          files: ["${base-path}/{gsi,sink,capture,internal,schema}/**"]
          deny: [{pkg: github.com/shardstream/shardstream/cmd, desc: imports point down}]
        gsi:
          files: ["${base-path}/{sink,capture,internal,schema}/**"]
          deny: [{pkg: github.com/shardstream/shardstream/gsi, desc: imports point down}]
        sink:
          files: ["${base-path}/{capture,internal,schema}/**"]
          deny: [{pkg: github.com/shardstream/shardstream/sink, desc: imports point down}]
        capture:
          files: ["${base-path}/{internal,schema}/**"]
          deny: [{pkg: github.com/shardstream/shardstream/capture, desc: imports point down}]
        internal:
          files: ["${base-path}/schema/**"]
          deny: [{pkg: github.com/shardstream/shardstream/internal, desc: imports point down}]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/shardstream/shardstream]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
