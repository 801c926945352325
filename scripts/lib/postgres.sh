# shellcheck shell=bash
# Gives the tests a PostgreSQL server of their own, on loopback.

postgres_folder=''

# PostgreSQL will not run as root, nor as a user with no name.
as_postgres() {
  if ((EUID == 0)); then
    setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
  else
    "$@"
  fi
}

# make_certificate NAME COMMON_NAME OPENSSL_OPTION...: writes NAME.crt and NAME.key.
make_certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "/CN=$2" \
    -keyout "$1.key" -out "$1.crt" "${@:3}" 2>/dev/null
}

# make_certificates FOLDER: writes a certificate authority, and a server's and a client's
# certificates signed by it. Also writes `stranger`, an unrelated authority with the same name.
make_certificates() (
  local signed=(-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:false)
  rm -rf "$1"
  mkdir -m 755 "$1"
  cd "$1" || exit
  make_certificate authority 'test authority'
  make_certificate stranger 'test authority'
  make_certificate server server "${signed[@]}" -addext subjectAltName=IP:127.0.0.1,DNS:database.test
  make_certificate client certified "${signed[@]}"
  chmod 644 ./*.crt
)

# Starts a server, and sets these variables:
#   CAGEKIT_TEST_POSTGRES              the connection settings
#   CAGEKIT_TEST_POSTGRES_CONTROL      a program that takes `stop` and `start`
#   CAGEKIT_TEST_POSTGRES_CERTIFICATE  the authority's certificate; the other ones are beside it
start_postgres() {
  local folder=${scratch:?}/postgres tls=$scratch/postgres-tls programs port password
  programs=$(compgen -G '/usr/lib/postgresql/*/bin' | sort -V | tail -1)
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  password=$(openssl rand -hex 16)
  echo "--- starting a private PostgreSQL server"
  chmod 755 "$scratch"
  rm -rf "$folder"
  mkdir -m 700 "$folder"
  ((EUID != 0)) || chown nobody "$folder"
  as_postgres tee "$folder/password" <<<"$password" >/dev/null
  as_postgres env -C "$folder" LC_ALL=C "$programs/initdb" --no-sync --encoding UTF8 --username cagekit \
    --auth scram-sha-256 --pwfile password data >/dev/null
  make_certificates "$tls"
  as_postgres install -m 600 /dev/null "$folder/data/server.key"
  as_postgres tee "$folder/data/server.key" <"$tls/server.key" >/dev/null
  # The role `certified` logs in with its certificate alone.
  as_postgres sed -i '1i hostssl all certified 127.0.0.1/32 cert' "$folder/data/pg_hba.conf"
  as_postgres tee -a "$folder/data/postgresql.conf" >/dev/null <<EOF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
ssl = on
ssl_cert_file = '$tls/server.crt'
ssl_ca_file = '$tls/authority.crt'
EOF
  # `--mode immediate` stops the server as a crash would.
  install -m 755 /dev/stdin "$scratch/postgres-control" <<EOF
#!/usr/bin/env bash
$(declare -f as_postgres)
as_postgres env -C $folder $programs/pg_ctl --silent --pgdata data --log log --mode immediate "\$1"
EOF
  export CAGEKIT_TEST_POSTGRES_CONTROL=$scratch/postgres-control
  export CAGEKIT_TEST_POSTGRES_CERTIFICATE=$tls/authority.crt
  export CAGEKIT_TEST_POSTGRES="host=127.0.0.1 port=$port user=cagekit password=$password"
  CAGEKIT_TEST_POSTGRES+=' dbname=postgres sslmode=disable'
  postgres_folder=$folder
  "$CAGEKIT_TEST_POSTGRES_CONTROL" start
}

stop_postgres() {
  if [[ -n $postgres_folder && -e $postgres_folder/data/postmaster.pid ]]; then
    "$CAGEKIT_TEST_POSTGRES_CONTROL" stop
  fi
  postgres_folder=''
}

# with_postgres DESCRIPTION COMMAND...: runs the command with a new server. If PostgreSQL is not
# installed, reports DESCRIPTION as skipped.
with_postgres() {
  if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    skip "$1: PostgreSQL is not installed"
    return
  fi
  start_postgres
  "${@:2}"
  stop_postgres
}
