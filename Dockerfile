# The same image as `./dev image` makes: the binary, its libraries, CA roots, opa, and the
# built-in policies, precompiled.
FROM docker.io/library/rust:1.96-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
# The version is that in environment.yml.
COPY --from=docker.io/openpolicyagent/opa:1.17.0-static /opa /usr/local/bin/opa
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked -p wasmgate && scripts/licences >/THIRD-PARTY-LICENSES && \
    WASMGATE_LICENSES=/THIRD-PARTY-LICENSES scripts/image --rootfs /rootfs

FROM scratch
COPY --from=build /rootfs /
LABEL org.opencontainers.image.title=wasmgate org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/wasmgate"]
