# Images that stand in for those that deploy/ names, which the tests cannot pull. Each has what
# compose.yaml needs of the real one.

FROM cagekit-test-services AS postgres
COPY postgres-entrypoint /usr/local/bin/
ENV PGDATA=/var/lib/postgresql/data
RUN install --directory --owner postgres --group postgres --mode 700 "$PGDATA" \
    && chmod 3777 /var/run/postgresql
STOPSIGNAL SIGINT
ENTRYPOINT ["postgres-entrypoint"]

FROM cagekit-test-services AS prometheus
RUN install --directory --owner nobody /prometheus
ENTRYPOINT ["prometheus"]

# Debian has no Grafana. This image runs check_board.py in its place.
FROM cagekit-test-services AS grafana
ENTRYPOINT ["python3"]

# This image has no compiler. Its `cargo` hands over a command that has been built already.
FROM cagekit-test-services AS rust
COPY cargo cagekit /usr/local/bin/
