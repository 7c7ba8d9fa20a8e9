# One static binary and the public CA roots, which notifications need. It builds for the platform
# that it runs on, so `--platform linux/amd64,linux/arm64` gives both.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY . .
# Naming the target keeps the static linking away from build scripts and macros.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --bin restamp --target "$target" \
 && mkdir /out \
 && cp "target/$target/release/restamp" /etc/ssl/certs/ca-certificates.crt /out/ \
 && echo 'hosts: files dns' >/out/nsswitch.conf

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/
# Static glibc has these two kinds of lookup built in, and crashes in others that a runtime image may list.
COPY --from=build /out/nsswitch.conf /etc/
COPY --from=build /out/restamp /restamp
# Each thread's own arena would keep the most that it has ever held, and what one thread frees another often replaces.
ENV MALLOC_ARENA_MAX=1
USER 65532:65532
EXPOSE 9090 10250
ENTRYPOINT ["/restamp"]
CMD ["run"]
