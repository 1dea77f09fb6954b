.PHONY: build dist test chaos meddle soak lint up down demo bench bin/localstack

build:
	CGO_ENABLED=0 go build -o bin/shardstream ./cmd/shardstream

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
TRIMPATH ?= -trimpath
SHA256SUM = $(shell command -v sha256sum || echo shasum -a 256)

# An archive for each platform, with the licence and the shells' completions.
dist:
	mkdir -p $(DIST)
	set -e; stage=$$(mktemp -d); trap 'rm -r "$$stage"' EXIT; \
	mkdir "$$stage/completions"; cp LICENSE "$$stage"; \
	CGO_ENABLED=0 go build -o "$$stage/shardstream" ./cmd/shardstream; \
	for shell in bash fish zsh; do "$$stage/shardstream" completion $$shell > "$$stage/completions/shardstream.$$shell"; done; \
	for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build $(TRIMPATH) -ldflags "-s -w -X main.release=$(VERSION)" -o "$$stage/shardstream" ./cmd/shardstream; \
		tar -czf $(DIST)/shardstream-$(VERSION)-$$os-$$arch.tar.gz -C "$$stage" shardstream LICENSE completions; \
	done
	cd $(DIST) && $(SHA256SUM) shardstream-$(VERSION)-*.tar.gz > SHA256SUMS

# All packages share one Kafka and one search server. A package spends about half of its time waiting, so it takes three
# at once to keep two cores busy. The long ones, in e2e, go first, and the short ones fill the gaps at the end.
# -count=1 is needed because Go's test cache cannot see a change in the binary that the tests build.
# For the race detector: make test TESTFLAGS='-race -timeout 60m'
test: bin/localstack
	@deploy/test-tools.sh
	@exec bin/localstack share go test -count=1 -p 3 -timeout 20m $(TESTFLAGS) ./e2e/... ./...

# The fault suite and the meddler, then the other whole-system tests at full size, and the upgrade from the last release.
# With SEED or FOR, only the fault suite.
chaos:
	SHARDSTREAM_TEST_FULL=1 go test -count=1 -timeout 0 -v -tags long -run RandomFaults ./e2e/chaos
	@test -n "$(SEED)$(FOR)" || $(MAKE) meddle
	@test -n "$(SEED)$(FOR)" || SHARDSTREAM_TEST_FULL=1 go test -count=1 -timeout 0 -p 1 -tags long -skip 'RandomFaults|Meddler|StayFlat' ./e2e/... ./deploy/...

# What DBAs and migration tools do, at random. docs/contributing.md explains SEED, AUDIT, ACTS, COUNT and FAULTS.
meddle:
	SEED=$${SEED:-1,2,3,4,5,6,7,8,9,10} go test -count=1 -timeout 0 -v -tags long -run Meddler $(TESTFLAGS) ./e2e/chaos

# 32 shards under a steady load for 30 minutes.
soak:
	SHARDSTREAM_TEST_FULL=1 go test -count=1 -timeout 0 -v -run StayFlat ./e2e/production

lint: bin/localstack
	@command -v golangci-lint >/dev/null || { echo "make lint needs golangci-lint v2 on PATH" >&2; exit 1; }
	go vet -tags long ./...
	golangci-lint run ./...
	bin/localstack typecheck docs/examples e2e/split/testdata

bin/localstack:
	@go build -o $@ ./deploy/localstack

up down: bin/localstack
	@exec bin/localstack $@

# ROW names the rows to measure, and FLAGS are those of bin/bench -h.
bench: ARGS = $(FLAGS) $(ROW)

# Built and then run, because go run does not pass signals on.
demo bench: build
	go build -o bin/$@ ./e2e/$@
	@exec bin/$@ $(ARGS)
