.PHONY: build test chaos lint up down demo bench

build:
	CGO_ENABLED=0 go build -o bin/shardstream ./cmd/shardstream

# One package at a time, since each starts servers of its own.
test:
	go test -p 1 -timeout 20m ./...

# The fault suite, then the other whole-system tests at full size. With SEED or FOR, only the fault suite.
chaos:
	SHARDSTREAM_TEST_FULL=1 go test -count=1 -timeout 0 -v -run RandomFaults ./e2e/chaos
	@test -n "$(SEED)$(FOR)" || SHARDSTREAM_TEST_FULL=1 go test -count=1 -timeout 0 -p 1 -skip RandomFaults ./e2e/...

lint:
	@command -v golangci-lint >/dev/null || { echo "make lint needs golangci-lint v2 on PATH" >&2; exit 1; }
	go vet ./...
	golangci-lint run ./...

up down:
	@go build -o bin/localstack ./deploy/localstack
	@exec bin/localstack $@

# ROW names the rows to measure, and FLAGS are those of bin/bench -h.
bench: ARGS = $(FLAGS) $(ROW)

# Built and then run, because go run does not pass signals on.
demo bench: build
	go build -o bin/$@ ./e2e/$@
	@exec bin/$@ $(ARGS)
