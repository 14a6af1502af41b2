# From the repository's root: docker build -f deploy/Dockerfile -t flotilla:0.1.0 .
# hack/image.sh builds the same image without Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release && deploy/rootfs.sh /rootfs target/release/flotilla

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
ENTRYPOINT ["flotilla"]
