# Targets that need nomad, vault, consul or golangci-lint put them in .tools/.

SOAK     ?= 45m
SEED     ?= 1
SEEDS    ?= 100000
# For bench: its parts, and for links a pattern of rows, and the lengths of a count of
# bytes and of the outage.
ONLY     ?= latency,memory,writes,scale,site,links
ROWS     ?=
PERIOD   ?= 10m
OUTAGE   ?= 1h

SCENARIOS := $(addprefix ./e2e/,outage vault edge site operate control)
UNITS      = $$(go list ./... | grep -v /e2e/)

# The packages that have such a test. Linking the others only to run nothing is slow.
having = $$(grep -rlE --include='*_test.go' --exclude-dir='.?*' '^func $(1)' . | xargs dirname | sort -u)

# Scenarios mostly sleep, so every package and test is let go at once, and
# internal/test/scenario/slots decides when each starts. -count=1, because the test
# cache cannot see the agent's binary. The timeout includes the wait for a slot.
SIDE_BY_SIDE := -count=1 -p 16 -parallel 200 -timeout 45m
# These run alone, since they time what other clusters would slow.
ALONE        := TestReconnectIsPrompt
ALONE_FULL   := TestFull(ReconnectIsPrompt|Wire|DownloadFills|Soak)

# The agent is built once here, and not by each package.
test-e2e test-full: export TESTCLUSTER_HOLDOVER      = $(CURDIR)/bin/test/holdover
test-e2e:           export TESTCLUSTER_HOLDOVER_RACE = $(CURDIR)/bin/test/race/holdover

LINT_VERSION := 2.12.2
LINT_DIR     := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)
LINT         := $(LINT_DIR)/bin/golangci-lint

.PHONY: build test test-unit test-e2e test-full test-arm64 lint demo demo-site soak soak-pool bench package

# Clusters from two targets at once would starve each other.
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -o bin/holdover .

test: test-unit test-e2e

# On one thread, like the agent. The race detector crashes when two threads fire
# simulated timers at once (golang/go#78156).
test-unit:
	go test -race -cpu 1 $(UNITS)

# Here the agent runs under the race detector; test-full runs it as it ships.
test-e2e:
	go build -buildvcs=false -o "$$TESTCLUSTER_HOLDOVER" .
	go build -buildvcs=false -o "$$TESTCLUSTER_HOLDOVER_RACE" -race .
	go test -count=1 -p 1 -run '^$(ALONE)' $(call having,$(ALONE)) -race-agent
	go test $(SIDE_BY_SIDE) -skip '^$(ALONE)' $(SCENARIOS) -race-agent

test-full:
	go build -buildvcs=false -o "$$TESTCLUSTER_HOLDOVER" .
	go test -count=1 -p 1 -tags full -run '^$(ALONE_FULL)' $(call having,$(ALONE_FULL))
	go test $(SIDE_BY_SIDE) -tags full -run '^TestFull' -skip '^$(ALONE_FULL)' $(call having,TestFull)

# It needs qemu-user-static. The race detector would need a C cross compiler.
test-arm64:
	GOARCH=arm64 CGO_ENABLED=0 go test -timeout 30m -exec $(CURDIR)/internal/test/emulate-arm64.sh $(UNITS)

# The linter's cache knows code by its content, but remembers findings by their path, and
# reads that path to honour a nolint comment. So each checkout needs a cache of its own.
lint: export GOLANGCI_LINT_CACHE = $(LINT_DIR)/cache$(CURDIR)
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

# The simulator starts from a new seed each time, and prints a script for each failure.
soak:
	go test -count=1 -v -timeout 0 -run TestSeeds ./internal/test/sim -seed=$$(date +%s)000000 -seeds=$(SEEDS)
	mkdir -p bin/soak
	go test -count=1 -v -timeout 0 -tags full -run TestFullSoak ./e2e/soak -soak=$(SOAK) -seed=$(SEED) -save=$(CURDIR)/bin/soak/$(SEED).json

soak-pool:
	go test -count=1 -v -tags full -run TestPool ./e2e/soak -pool='$(CURDIR)/bin/soak/*.json'

bench: build
	@TESTCLUSTER_HOLDOVER=bin/holdover exec go run ./internal/test/bench -only=$(ONLY) -rows='$(ROWS)' -period=$(PERIOD) -outage=$(OUTAGE)

package:
	packaging/build.sh
