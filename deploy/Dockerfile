# From the repository's root: docker build -f deploy/Dockerfile -t flotilla:0.1.0 .
# The image is for `serve`, `agent` and the CLI. It has no etcd or Kubernetes program.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/flotilla /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["flotilla"]
