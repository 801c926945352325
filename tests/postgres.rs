//! The audit log in a real PostgreSQL, which `scripts/test server` starts.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use cagekit::audit::{Draft, Event, Filter, Key, PostgresSink, Record, Verifier};
use cagekit::{AuditSink, Secret};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream};

fn psql(settings: &str, sql: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", settings, "-c", sql]).output().unwrap();
    assert!(output.status.success(), "{sql}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Creates a database, and returns its connection settings.
fn new_database(options: &str) -> String {
    let server = std::env::var("CAGEKIT_TEST_POSTGRES").unwrap();
    let name = fastrand::u64(..);
    psql(&server, &format!("CREATE DATABASE test_{name} {options}"));
    format!("{server} dbname=test_{name}")
}

/// The last value of `key` in `key=value` settings.
fn setting<'a>(settings: &'a str, key: &str) -> &'a str {
    settings.rsplit(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).unwrap()
}

/// The URL of the database in `settings`, with `host` as the server's name. The name is never
/// looked up, because `hostaddr` gives the address.
fn url(settings: &str, host: &str, query: &str) -> String {
    let [password, port, name] = ["password", "port", "dbname"].map(|key| setting(settings, key));
    format!("postgres://cagekit:{password}@{host}:{port}/{name}?hostaddr=127.0.0.1&{query}")
}

/// One of the files that `scripts/lib/postgres.sh` makes for TLS.
fn tls_file(name: &str) -> String {
    let authority = std::env::var("CAGEKIT_TEST_POSTGRES_CERTIFICATE").unwrap();
    Path::new(&authority).with_file_name(name).display().to_string()
}

/// Connects, writes a record, and asks the server whether that came over TLS.
async fn assert_works_over_tls(settings: &str, connection_string: &str) {
    let connected = PostgresSink::connect(connection_string).await;
    assert!(connected.is_ok(), "{connection_string}: {connected:?}");
    let sink = connected.unwrap();
    sink.append(draft("one")).await.unwrap();
    let newest = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
        WHERE datname = current_database() AND application_name = 'cagekit' \
        ORDER BY backend_start DESC LIMIT 1";
    assert_eq!(psql(settings, newest), "t", "{connection_string}");
}

/// Asserts that connecting fails with the expected phrase, and that the error reveals no password.
async fn assert_refused(settings: &str, connection_string: &str, expected_phrase: &str) {
    let result = PostgresSink::connect(connection_string).await;
    assert!(result.is_err(), "{connection_string}");
    let message = format!("{0} {0:?}", result.unwrap_err());
    assert!(message.contains(expected_phrase), "{connection_string}: {message}");
    assert!(
        !message.contains(setting(settings, "password")) && !message.contains("canary"),
        "{message}"
    );
}

/// A record whose text looks like fields of the record itself, and has a zero byte.
fn draft(sandbox: &str) -> Draft {
    Draft::new(sandbox, Event::closed("\"seq\":9,\"sandbox\":\"other\" \0".into()), None)
}

async fn all_records(sink: &PostgresSink) -> Vec<Record> {
    sink.records(&Filter::default()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_sandbox_writes_a_keyed_chain_in_which_an_edit_shows() {
    let settings = new_database("");
    let sink = Arc::new(PostgresSink::connect(&settings).await.unwrap());
    let builder = cagekit::builder().audit_sink(Arc::clone(&sink));
    let sandbox = builder.clone().audit_key(Secret::value("key")).start().await.unwrap();
    sandbox.run("echo innocent").await.unwrap();
    sandbox.close().await.unwrap();
    let verifier = Verifier::new().key(Key::new(b"key"));
    assert_eq!(verifier.records(&sandbox.audit_log().await.unwrap()).unwrap().records, 4);
    assert!(builder.start().await.unwrap_err().to_string().contains("the log is keyed"));

    psql(&settings, "UPDATE cagekit_audit SET line = replace(line, 'innocent', 'edited')");
    assert!(verifier.records(&all_records(&sink).await).is_err());
}

#[tokio::test]
async fn writers_that_race_or_are_cancelled_keep_one_chain() {
    let settings = new_database("");
    let sinks = join_all((0..4).map(|_| PostgresSink::connect(&settings))).await;
    let sinks: Vec<_> = sinks.into_iter().map(Result::unwrap).collect();
    join_all(sinks.iter().map(async |sink| {
        for _ in 0..25 {
            assert!(sink.append(draft("cancelled")).now_or_never().is_none());
            sink.append(draft("kept")).await.unwrap();
        }
    }))
    .await;
    let kept = Filter::default().sandbox("kept");
    assert_eq!(sinks[0].records(&kept).await.unwrap().unwrap().len(), 100);
    let records = all_records(&sinks[0]).await;
    Verifier::new().records(&records).unwrap();

    let page = kept.from_seq(50).page(7);
    let seqs = |records: Vec<Record>| records.iter().map(Record::seq).collect::<Vec<_>>();
    assert_eq!(seqs(sinks[1].records(&page).await.unwrap().unwrap()), seqs(page.select(records)));
}

#[tokio::test]
async fn a_table_of_format_1_verifies_and_grows() {
    let settings = new_database("");
    psql(&settings, include_str!("fixtures/audit-v1.sql"));
    let sink =
        PostgresSink::connect(&url(&settings, "127.0.0.1", "sslmode=disable")).await.unwrap();
    sink.append(draft("new")).await.unwrap();
    assert_eq!(Verifier::new().records(&all_records(&sink).await).unwrap().records, 5);
}

#[tokio::test]
async fn a_role_that_can_only_insert_and_select_is_enough() {
    let settings = new_database("");
    let role = format!("role_{}", fastrand::u64(..));
    PostgresSink::connect(&settings).await.unwrap();
    psql(&settings, &format!("CREATE ROLE {role} LOGIN PASSWORD '{role}'"));
    psql(&settings, &format!("GRANT SELECT, INSERT ON cagekit_audit TO {role}"));
    let sink = PostgresSink::connect(&format!("{settings} user={role} password={role}")).await;
    assert_eq!(sink.unwrap().append(draft("one")).await.unwrap().seq(), 1);
}

#[tokio::test]
async fn a_table_that_is_cut_short_foreign_or_unfit_is_refused() {
    let settings = new_database("");
    let sink = PostgresSink::connect(&settings).await.unwrap();
    sink.append(draft("one")).await.unwrap();
    psql(&settings, "DELETE FROM cagekit_audit");
    assert!(sink.append(draft("one")).await.unwrap_err().to_string().contains("cut short"));

    psql(&settings, "COMMENT ON TABLE cagekit_audit IS 'cagekit audit log, format 2'");
    let latin = new_database("ENCODING LATIN1 TEMPLATE template0");
    for (settings, cure) in [(settings, "upgrade cagekit"), (latin, "UTF8")] {
        assert!(PostgresSink::connect(&settings).await.unwrap_err().to_string().contains(cure));
    }
}

#[tokio::test]
async fn a_database_that_falls_silent_refuses_calls_and_does_not_hang_them() {
    let settings = new_database("");
    let port = settings.split(' ').find_map(|pair| pair.strip_prefix("port=")).unwrap();
    let server_address = format!("127.0.0.1:{port}");
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = settings
        .replace(&format!("port={port}"), &format!("port={}", relay.local_addr().unwrap().port()));
    let (is_silent, silence_receiver) = tokio::sync::watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = relay.accept().await {
            let mut server = TcpStream::connect(&server_address).await.unwrap();
            let mut silence_receiver = silence_receiver.clone();
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    _ = silence_receiver.wait_for(|&is_silent| is_silent).map(drop) => std::future::pending().await,
                }
            });
        }
    });

    let sink = PostgresSink::connect(&settings).await.unwrap();
    let sandbox = cagekit::builder().audit_sink(sink).start().await.unwrap();
    is_silent.send_replace(true);
    tokio::task::yield_now().await;
    assert!(sandbox.run("touch during").await.unwrap_err().to_string().contains("did not answer"));
    is_silent.send_replace(false);
    assert_eq!(sandbox.run("ls").await.unwrap().stdout_text(), "");
    Verifier::new().records(&sandbox.audit_log().await.unwrap()).unwrap();
}

#[tokio::test]
async fn a_table_that_was_emptied_and_has_grown_again_is_refused() {
    // With 2 records, the new chain ends at the same `seq` as the old one.
    for records in [2, 4] {
        let settings = new_database("");
        let first = PostgresSink::connect(&settings).await.unwrap();
        for _ in 0..2 {
            first.append(draft("old")).await.unwrap();
        }
        psql(&settings, "DROP TABLE cagekit_audit");
        first.append(draft("old")).await.unwrap_err();
        let second = PostgresSink::connect(&settings).await.unwrap();
        for _ in 0..records {
            second.append(draft("new")).await.unwrap();
        }
        assert!(first.append(draft("old")).await.unwrap_err().to_string().contains("replaced"));
        let read = first.records(&Filter::default()).await;
        assert!(read.unwrap_err().to_string().contains("replaced"));
    }
}

#[tokio::test]
async fn the_oldest_rows_may_be_deleted() {
    let settings = new_database("");
    let idle = PostgresSink::connect(&settings).await.unwrap();
    idle.append(draft("idle")).await.unwrap();
    PostgresSink::connect(&settings).await.unwrap().append(draft("busy")).await.unwrap();
    psql(&settings, "DELETE FROM cagekit_audit WHERE seq = 1");
    assert_eq!(idle.append(draft("idle")).await.unwrap().seq(), 3);
}

#[tokio::test]
async fn the_urls_of_hosted_databases_work() {
    let settings = new_database("");
    let root = format!("sslrootcert={}", tls_file("authority.crt").replace('/', "%2F"));
    for query in [
        "sslmode=verify-full",
        "sslmode=verify-ca",
        "sslmode=require&channel_binding=require",
        "sslmode=require&options=-c%20statement_timeout%3D9s&connect_timeout=15",
        "sslmode=require&supa=base-pooler.x&pgbouncer=true&connection_limit=1&schema=public",
        "sslmode=verify-full&gssencmode=disable&ssl_min_protocol_version=TLSv1.3&sslsni=0",
        "ssl=true&target_session_attrs=primary&keepalives_count=3&client_encoding=utf8",
        "sslmode=allow",
        "",
    ] {
        let connection_string = url(&settings, "database.test", &format!("{query}&{root}"));
        assert_works_over_tls(&settings, &connection_string).await;
    }

    // The login is in the query, and has an `@`.
    let role = format!("role_{}@server", fastrand::u64(..));
    psql(&settings, &format!("CREATE ROLE \"{role}\" SUPERUSER LOGIN PASSWORD 'a?b=c'"));
    let location =
        format!("127.0.0.1:{}/{}", setting(&settings, "port"), setting(&settings, "dbname"));
    let connection_string =
        format!("postgresql://{location}?user={role}&password=a?b=c&sslmode=verify-full&{root}");
    assert_works_over_tls(&settings, &connection_string).await;
    // The password has a `?` that was not escaped.
    let connection_string =
        format!("postgres://{}:a?b=c@{location}?{root}", role.replace('@', "%40"));
    assert_works_over_tls(&settings, &connection_string).await;
}

#[tokio::test]
async fn a_wrong_name_or_authority_is_refused() {
    let settings = new_database("");
    let trusting = |file, host, mode| {
        url(&settings, host, &format!("sslmode={mode}&sslrootcert={}", tls_file(file)))
    };
    for mode in ["allow", "prefer", "require", "verify-ca", "verify-full"] {
        let stranger = trusting("stranger.crt", "database.test", mode);
        assert_refused(&settings, &stranger, "name its authority in `sslrootcert`").await;
        let system = url(&settings, "database.test", &format!("sslmode={mode}"));
        assert_refused(&settings, &system, "name its authority in `sslrootcert`").await;

        let other_name = trusting("authority.crt", "other.test", mode);
        if mode == "verify-ca" {
            assert_works_over_tls(&settings, &other_name).await;
        } else {
            assert_refused(&settings, &other_name, "not valid for name").await;
        }
    }
    let unbound = url(&settings, "database.test", "sslmode=disable&channel_binding=require");
    assert_refused(&settings, &unbound, "channel binding").await;
}

#[tokio::test]
async fn a_server_without_tls_gets_no_login() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = server.local_addr().unwrap();
    for query in ["sslmode=verify-ca", "sslmode=verify-full", "sslrootcert=system", "ssl=true"] {
        let declining = async {
            let mut client = server.accept().await.unwrap().0;
            client.read_exact(&mut [0; 8]).await.unwrap();
            client.write_all(b"N").await.unwrap();
            client.read(&mut [0; 1]).await.unwrap()
        };
        let connection_string = format!("postgres://user:canary@{address}/database?{query}");
        let (connected, sent) = tokio::join!(PostgresSink::connect(&connection_string), declining);
        assert!(connected.unwrap_err().to_string().contains("does not support TLS"));
        assert_eq!(sent, 0);
    }
}

/// The test reruns itself twice: once with the test's certificate authority as the system's, and
/// once with it in the home folder.
#[tokio::test]
async fn the_system_and_the_home_folder_have_authorities_too() {
    const NAME: &str = "the_system_and_the_home_folder_have_authorities_too";
    let Ok(location) = std::env::var("AUTHORITY_IS_IN") else {
        for (location, system_authority) in [("system", "authority.crt"), ("home", "stranger.crt")]
        {
            let home = tempfile::tempdir().unwrap();
            if location == "home" {
                std::fs::create_dir(home.path().join(".postgresql")).unwrap();
                let root = home.path().join(".postgresql/root.crt");
                std::fs::copy(tls_file("authority.crt"), root).unwrap();
            }
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(["--exact", NAME]).env("AUTHORITY_IS_IN", location).env("HOME", home.path());
            let output = child.env("SSL_CERT_FILE", tls_file(system_authority)).output().unwrap();
            let message = String::from_utf8_lossy(&output.stdout);
            assert!(message.contains("ok. 1 passed"), "{message}");
        }
        return;
    };
    let settings = new_database("");
    let right_name = |query| url(&settings, "database.test", query);
    let wrong_name = |query| url(&settings, "other.test", query);
    assert_works_over_tls(&settings, &right_name("sslmode=verify-full")).await;
    assert_refused(&settings, &wrong_name("sslmode=verify-full"), "not valid for name").await;
    if location == "home" {
        assert_works_over_tls(&settings, &wrong_name("sslmode=verify-ca")).await;
        assert_refused(&settings, &right_name("sslrootcert=system"), "peer certificate").await;
        return;
    }
    for query in ["sslrootcert=system", "sslmode=require", "sslmode=verify-ca"] {
        assert_works_over_tls(&settings, &right_name(query)).await;
        assert_refused(&settings, &wrong_name(query), "not valid for name").await;
    }
    // A file takes the place of the system's authorities, and does not add to them.
    let stranger = format!("sslmode=verify-full&sslrootcert={}", tls_file("stranger.crt"));
    assert_refused(&settings, &url(&settings, "database.test", &stranger), "peer certificate")
        .await;
}

#[tokio::test]
async fn a_client_can_log_in_with_a_certificate() {
    let settings = new_database("");
    let folder = tempfile::tempdir().unwrap();
    let create = "DO $$ BEGIN CREATE ROLE certified SUPERUSER LOGIN; \
        EXCEPTION WHEN duplicate_object THEN END $$";
    psql(&settings, create);
    std::fs::copy(tls_file("authority.crt"), folder.path().join("it's a root")).unwrap();
    let without_certificate = format!(
        "sslmode = verify-ca sslrootcert='{}/it\\'s a root' hostaddr=127.0.0.1 port={} \
         user=certified dbname={}",
        folder.path().display(),
        setting(&settings, "port"),
        setting(&settings, "dbname"),
    );
    assert_refused(&settings, &without_certificate, "client certificate").await;
    let with_key = |key| {
        format!("{without_certificate} sslcert={} sslkey={}", tls_file("client.crt"), tls_file(key))
    };
    assert_works_over_tls(&settings, &with_key("client.key")).await;
    assert_refused(&settings, &with_key("stranger.key"), "the certificate's own key").await;
}

#[tokio::test]
async fn settings_that_cannot_be_applied_are_refused_and_not_quoted() {
    let settings = new_database("");
    let not_a_certificate = format!("sslrootcert={}", tls_file("client.key"));
    for (query, expected_phrase) in [
        ("sslmode=no-verify", "`sslmode` for PostgreSQL is unknown"),
        ("sslmode=canary", "`sslmode` for PostgreSQL is unknown"),
        ("sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        ("sslrootcert=/nonexistent/root.crt", "not a file that can be read"),
        ("sslrootcert=/dev/zero", "not a file that can be read"),
        (&not_a_certificate, "holds no certificate"),
        ("sslcert=/nonexistent/client.crt", "go together"),
        ("sslcrl=/nonexistent/revoked", "`sslcrl`"),
        ("sslpassword=canary", "`sslpassword`"),
        ("gssencmode=require", "`gssencmode`"),
        ("sslaccept=accept_invalid_certs", "`sslaccept`"),
        ("password=a&canary=b", "number 3"),
        ("password=a&canary", "cannot be read"),
        ("port=canary", "cannot be read"),
        ("sslmode=disable&password=canary", "password authentication failed"),
    ] {
        assert_refused(&settings, &url(&settings, "database.test", query), expected_phrase).await;
    }
    assert_refused(&settings, &format!("{settings} password=a canary=b"), "is unknown").await;
    assert_refused(&settings, &format!("{settings} password='canary"), "cannot be read").await;
}

#[tokio::test]
async fn an_authority_that_a_sandbox_could_have_written_is_refused() {
    let settings = new_database("");
    let workspace = tempfile::tempdir().unwrap();
    let root = workspace.path().join("root.crt");
    std::fs::copy(tls_file("authority.crt"), &root).unwrap();
    let connection_string =
        url(&settings, "database.test", &format!("sslrootcert={}", root.display()));
    assert_works_over_tls(&settings, &connection_string).await;
    cagekit::builder().workspace(workspace.path()).start().await.unwrap().close().await.unwrap();
    assert_refused(&settings, &connection_string, "the sandbox could rewrite it").await;
}

/// The test counts the rows that the server read. With a bad query plan, that count grows with the
/// table.
#[tokio::test]
async fn no_statement_reads_more_rows_than_it_gives() {
    let settings = new_database("");
    let sink = PostgresSink::connect(&settings).await.unwrap();
    let first = sink.append(draft("first")).await.unwrap();
    drop(sink);
    // Fill the table with two long-lived sandboxes, one after the other, and then many short ones.
    // The rows' hashes are wrong, which does not matter because reads do not check them.
    let fill = format!(
        "INSERT INTO cagekit_audit (line) SELECT overlay(replace($line${}$line$, 'first', \
         CASE WHEN n <= 4000 THEN 'early' WHEN n <= 8000 THEN 'late' ELSE 'sb-' || n / 20 END) \
         PLACING n::text FROM 20 FOR 1) FROM generate_series(2, 12000) n; ANALYZE cagekit_audit",
        first.as_json()
    );
    psql(&settings, &fill);
    // Wait for cagekit's sessions to end first, because a session reports its counts by the time it
    // ends.
    let rows_read = async || {
        let others = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cagekit' \
            AND datname = current_database()";
        while psql(&settings, others) != "0" {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables";
        psql(&settings, counts).parse::<usize>().unwrap()
    };

    let page = Filter::default().page(50);
    for (filter, expected) in [
        (page.clone(), 50),
        (page.clone().from_seq(6000), 50),
        (page.clone().sandbox("late"), 50),
        (page.clone().sandbox("early").from_seq(3991), 10),
        (page.clone().sandbox("none"), 0),
        (Filter::default().sandbox("sb-500"), 20),
    ] {
        let before = rows_read().await;
        let sink = PostgresSink::connect(&settings).await.unwrap();
        sink.append(draft("new")).await.unwrap();
        assert_eq!(sink.records(&filter).await.unwrap().unwrap().len(), expected);
        drop(sink);
        let read = rows_read().await - before;
        assert!((1..=expected + 20).contains(&read), "{filter:?} read {read} rows");
    }
}
