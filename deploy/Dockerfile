# The image of cagekit's server. Build it from the top of the checkout:
#
#   docker build --file deploy/Dockerfile --tag cagekit .

ARG RUST_IMAGE=rust:1.95-bookworm
# With the Landlock backend, sandboxes have this image's programs. It needs Python for the health
# check, and a glibc that is no older than RUST_IMAGE's.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package cagekit-cli

FROM ${BASE_IMAGE}
# In bare mode, commands run as this user too, and `whoami` and ssh need it to have a name.
RUN groupadd --gid 10001 cagekit \
    && useradd --uid 10001 --gid cagekit --home-dir /var/lib/cagekit --no-log-init cagekit \
    && install --directory --owner cagekit --group cagekit --mode 700 /var/lib/cagekit
COPY --from=build /source/target/release/cagekit /usr/local/bin/cagekit

# Kubernetes can check `runAsNonRoot` only against a number.
USER 10001:10001
EXPOSE 8700
# This check ignores the proxy variables. It speaks plain HTTP, so replace it if you pass --tls-cert.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "from urllib.request import ProxyHandler, build_opener; \
    build_opener(ProxyHandler({})).open('http://127.0.0.1:8700/healthz')"]
ENTRYPOINT ["cagekit"]
CMD ["serve", "--listen=0.0.0.0", "--data=/var/lib/cagekit/data"]
