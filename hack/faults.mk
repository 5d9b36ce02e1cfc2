FAULTS := .cache/faults

.PHONY: faults-handlers test-faults soak test-reboot

faults-handlers: build
	go build -tags faultpoints -o $(FAULTS)/handler-faultpoints ./cmd/handler
	go build -race -o $(FAULTS)/handler-race ./cmd/handler
	cp -f bin/launcher $(FAULTS)/

# The random walk makes OPERATIONS calls, chosen by SEED.
SEED ?= 1
OPERATIONS ?= 120
test-faults: packages guest faults-handlers
	$(GO_TEST_AS_ROOT) -tags faults -timeout 60m -v ./test/faults -seed $(SEED) -operations $(OPERATIONS)

SOAK ?= 30m
soak: TEST = Soak
soak: packages guest faults-handlers
	$(GO_TEST_AS_ROOT) -tags faults,soak -timeout 0 -v ./test/faults -seed $(SEED) -soak $(SOAK)

test-reboot: packages build guest .cache/node/.built
	@hack/install-packages.sh $(call needs,test/node/vm/run.sh)
	go test -c -tags node,reboot -ldflags -s -o .cache/reboot.test ./test/node
	$(SUDO) env NODE_REBOOTS=1 test/node/vm/run.sh .cache/node .cache/reboot.test -test.v -test.timeout 60m -test.run Reboot </dev/null
