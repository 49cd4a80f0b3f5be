# Targets that need nomad, vault, consul or golangci-lint put them in .tools/.

# Scenarios mostly wait, so more of them can run at once than there are cores.
PARALLEL ?= 6
SOAK     ?= 45m
SEED     ?= 1
# For bench: its parts, and for links the lengths of a count of bytes and of the outage.
ONLY     ?= latency,memory,writes,scale,site,links
PERIOD   ?= 10m
OUTAGE   ?= 1h

SCENARIOS := $(addprefix ./e2e/,outage vault edge site operate)
UNITS      = $$(go list ./... | grep -v /e2e/)

LINT_VERSION := 2.12.2
LINT_DIR     := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)
LINT         := $(LINT_DIR)/bin/golangci-lint

.PHONY: build test test-unit test-e2e test-full test-arm64 lint demo demo-site soak bench package

# Clusters from two targets at once would starve each other.
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -o bin/holdover .

test: test-unit test-e2e

# On one thread, like the agent. The race detector crashes when two threads fire
# simulated timers at once (golang/go#78156).
test-unit:
	go test -race -cpu 1 $(UNITS)

# -count=1, because the test cache cannot see the binary that scenarios build.
# Here the agent runs under the race detector; test-full runs it as it ships.
test-e2e:
	go test -count=1 -p 1 -parallel $(PARALLEL) -timeout 15m $(SCENARIOS) -race-agent

test-full:
	go test -count=1 -p 1 -parallel $(PARALLEL) -timeout 45m -tags full -run '^TestFull' ./...

# It needs qemu-user-static. The race detector would need a C cross compiler.
test-arm64:
	GOARCH=arm64 CGO_ENABLED=0 go test -timeout 30m -exec $(CURDIR)/internal/test/emulate-arm64.sh $(UNITS)

lint: $(LINT)
	$(LINT) run ./...

$(LINT):
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(LINT_DIR) --override-channels -c conda-forge golangci-lint=$(LINT_VERSION); \
	else \
		GOBIN=$(LINT_DIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi

demo:
	@exec go run ./internal/test/demo

demo-site:
	@exec go run ./internal/test/demo -site

soak:
	go test -count=1 -v -timeout 0 -tags full ./e2e/soak -soak=$(SOAK) -seed=$(SEED)

bench:
	@exec go run ./internal/test/bench -only=$(ONLY) -period=$(PERIOD) -outage=$(OUTAGE)

package:
	packaging/build.sh
