# One image with every program of Berth. Build it from the top of the repository:
#
#   docker build --file deploy/Dockerfile .                     from source
#   docker build --file deploy/Dockerfile --target prebuilt .   from deploy/prebuilt/{bin,libexec}
#
# BASE_IMAGE is Debian 12 or later, with a C library no older than that of the programs' builder.
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${BASE_IMAGE} AS runtime
# A base that has these already needs no network. Debian 12 has a recent runsc only as a backport.
RUN if command -v runsc && command -v mkfs.btrfs && command -v mount && command -v ip && \
        command -v nft && command -v s3fs && test -e /etc/ssl/certs/ca-certificates.crt; then exit; fi; \
    set -e; . /etc/os-release; runsc=runsc; \
    if [ "$VERSION_CODENAME" = bookworm ]; then \
        runsc=runsc/bookworm-backports; \
        echo "deb http://deb.debian.org/debian bookworm-backports main" >/etc/apt/sources.list.d/backports.list; \
    fi; \
    apt-get update; \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        btrfs-progs ca-certificates iproute2 mount nftables "$runsc" s3fs; \
    rm -r /var/lib/apt/lists/*
COPY deploy/run-host /usr/bin/berth-run-host
CMD ["berth", "--help"]

# Before the stages that need RUST_IMAGE, since a builder without BuildKit runs all up to its target.
FROM runtime AS prebuilt
COPY deploy/prebuilt/ /usr/

FROM ${RUST_IMAGE} AS build
WORKDIR /berth
COPY . .
RUN set -e; triple=$(uname -m)-unknown-linux-gnu; \
    RUSTFLAGS="-C target-feature=+crt-static" \
        cargo build --locked --package berth-guest-agent --profile guest --target "$triple"; \
    cargo build --locked --workspace --release; \
    install -D -t /out/libexec "target/$triple/guest/berth-guest-agent"; \
    for program in berth berth-bucket berth-certs berth-data-mount berth-egress berth-gateway \
        berth-host-agent berth-mount berth-policy berth-scheduler berth-scope berth-share \
        berth-snapshot berth-volume; do \
        install -D -t /out/bin "target/release/$program"; \
    done; \
    rm -r target

FROM runtime AS source
COPY --from=build /out/ /usr/
