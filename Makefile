TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TRIPLE := $(shell uname -m)-unknown-linux-gnu
export PATH := $(HOME)/.cargo/bin:$(PATH):$(TARGET)/tools/bin:/usr/sbin:/sbin

# Mounting and running sandboxes need root. Building does not.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env env PATH=$(PATH)
export CARGO_TARGET_$(shell echo $(TRIPLE) | tr a-z- A-Z_)_RUNNER := $(AS_ROOT)
endif

# A test that needs one of these programs has it in its name.
OPTIONAL := chromium grpcurl npm
ABSENT = $(shell export PATH='$(PATH)'; for name in $(OPTIONAL); do command -v $$name >/dev/null || echo $$name; done)

.PHONY: setup packages guest build release test test-full lint demo bench

## Installs what is missing, and builds the static guest agent.
setup: guest

packages:
	scripts/install-packages "$(TARGET)/tools"

guest: packages
	RUSTFLAGS="-C target-feature=+crt-static" \
		cargo build --locked --package berth-guest-agent --profile guest --target $(TRIPLE)
	install -D -C "$(TARGET)/$(TRIPLE)/guest/berth-guest-agent" "$(TARGET)/libexec/berth-guest-agent"

build: setup
	cargo build --locked --workspace --all-targets

release: setup
	cargo build --locked --workspace --release

## Unit tests, and black-box tests against a real mesh. A failure is printed as it happens.
test: build
	@for name in $(ABSENT); do echo "skipping the tests named $$name: it is not installed"; done
	cargo test --locked --workspace --no-fail-fast -- --nocapture $(addprefix --skip ,$(ABSENT)) $(TESTS)

## The same, with the slow tests and the demo.
test-full: TESTS += --include-ignored
test-full: test demo

lint: packages
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/check-protos
	shellcheck scripts/* deploy/run-host .ci/run

demo: release
	$(AS_ROOT) scripts/demo "$(TARGET)"

bench: release
	$(AS_ROOT) "$(TARGET)/release/berth" bench $(NAME)
