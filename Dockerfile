FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --features full --path . --root /usr/local

FROM debian:bookworm-slim
# sign and transfer run ssh-keygen, and anchor runs git.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data tapstone
COPY --from=build /usr/local/bin/tapstone /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
ENV TAPSTONE_LEDGER=/data/ledger
ENTRYPOINT ["tapstone"]
EXPOSE 11435
# A published port never reaches the container's loopback.
CMD ["serve", "--listen", "0.0.0.0:11435", "--allow-remote"]
