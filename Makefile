TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TRIPLE := $(shell uname -m)-unknown-linux-gnu
export PATH := $(HOME)/.cargo/bin:$(PATH):$(TARGET)/tools/bin:/usr/sbin:/sbin

# Mounting and running sandboxes need root. Building does not.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env env PATH=$(PATH)
export CARGO_TARGET_$(shell echo $(TRIPLE) | tr a-z- A-Z_)_RUNNER := $(AS_ROOT)
endif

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

## Unit tests, and black-box tests against a real mesh.
test: build
	@command -v grpcurl >/dev/null || echo "skipping the tests named grpcurl: it is not installed"
	cargo test --locked --workspace -- $$(command -v grpcurl >/dev/null || echo --skip grpcurl) $(TESTS)

## The same, with the slow tests and the demo.
test-full: TESTS += --include-ignored
test-full: test demo

lint: packages
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/check-protos
	shellcheck scripts/* .ci/run

demo: release
	$(AS_ROOT) scripts/demo "$(TARGET)"

bench: release
	$(AS_ROOT) "$(TARGET)/release/berth" bench $(NAME)
