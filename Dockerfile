FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --features full --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data tapstone
COPY --from=build /usr/local/bin/tapstone /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
ENV TAPSTONE_LEDGER=/data/ledger
ENTRYPOINT ["tapstone"]
CMD ["serve"]
