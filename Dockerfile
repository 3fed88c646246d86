# Build it on the architecture that it is for: MIT Kerberos, which is compiled in, runs programs while it is configured.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin routineload \
    && hack/rootfs.sh target/release/routineload /rootfs \
    && hack/notices.sh >/rootfs/usr/share/licenses/routineload/THIRD-PARTY-NOTICES

# The binary, the C libraries that it links, a CA bundle, and their licences. There is no shell.
FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/routineload"]
