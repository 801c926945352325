//! The audit log in a real PostgreSQL, which `scripts/test server` starts.

#![allow(clippy::unwrap_used)]

use std::process::Command;
use std::sync::Arc;

use cagekit::audit::{Draft, Event, Filter, Key, PostgresSink, Record, Verifier};
use cagekit::{AuditSink, Secret};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream};

fn psql(settings: &str, sql: &str) {
    let status = Command::new("psql").args(["-Xq", settings, "-c", sql]).status();
    assert!(status.unwrap().success(), "{sql}");
}

/// The settings for a new one.
fn database(options: &str) -> String {
    let (server, name) = (std::env::var("CAGEKIT_TEST_POSTGRES").unwrap(), fastrand::u64(..));
    psql(&server, &format!("CREATE DATABASE test_{name} {options}"));
    format!("{server} dbname=test_{name}")
}

fn draft(sandbox: &str) -> Draft {
    Draft::new(sandbox, Event::closed("\"seq\":9,\"sandbox\":\"other\" \0".into()), None)
}

async fn all(sink: &PostgresSink) -> Vec<Record> {
    sink.records(&Filter::default()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_sandbox_writes_a_keyed_chain_in_which_an_edit_shows() {
    let settings = database("");
    let sink = Arc::new(PostgresSink::connect(&settings).await.unwrap());
    let builder = cagekit::builder().audit_sink(Arc::clone(&sink));
    let sandbox = builder.clone().audit_key(Secret::value("key")).start().await.unwrap();
    sandbox.run("echo innocent").await.unwrap();
    sandbox.close().await.unwrap();
    let verifier = Verifier::new().key(Key::new(b"key"));
    assert_eq!(verifier.records(&sandbox.audit_log().await.unwrap()).unwrap().records, 4);
    assert!(builder.start().await.unwrap_err().to_string().contains("the log is keyed"));

    psql(&settings, "UPDATE cagekit_audit SET line = replace(line, 'innocent', 'edited')");
    assert!(verifier.records(&all(&sink).await).is_err());
}

#[tokio::test]
async fn writers_that_race_or_are_cancelled_keep_one_chain() {
    let settings = database("");
    let sinks = join_all((0..4).map(|_| PostgresSink::connect(&settings))).await;
    let sinks = Vec::from_iter(sinks.into_iter().map(Result::unwrap));
    join_all(sinks.iter().map(async |sink| {
        for _ in 0..25 {
            assert!(sink.append(draft("cancelled")).now_or_never().is_none());
            sink.append(draft("kept")).await.unwrap();
        }
    }))
    .await;
    let kept = Filter::default().sandbox("kept");
    assert_eq!(sinks[0].records(&kept).await.unwrap().unwrap().len(), 100);
    let records = all(&sinks[0]).await;
    Verifier::new().records(&records).unwrap();

    let page = kept.from_seq(50).page(7);
    let seqs = |records: Vec<Record>| Vec::from_iter(records.iter().map(Record::seq));
    assert_eq!(seqs(sinks[1].records(&page).await.unwrap().unwrap()), seqs(page.select(records)));
}

#[tokio::test]
async fn a_table_of_format_1_verifies_and_grows() {
    let settings = database("");
    psql(&settings, include_str!("fixtures/audit-v1.sql"));
    let value = |key| settings.rsplit(' ').find_map(|pair| pair.strip_prefix(key)).unwrap();
    let [password, port, name] = ["password=", "port=", "dbname="].map(value);
    let url = format!("postgres://cagekit:{password}@127.0.0.1:{port}/{name}?sslmode=disable");
    let sink = PostgresSink::connect(&url).await.unwrap();
    sink.append(draft("new")).await.unwrap();
    assert_eq!(Verifier::new().records(&all(&sink).await).unwrap().records, 5);
}

#[tokio::test]
async fn a_role_that_can_only_insert_and_select_is_enough() {
    let (settings, role) = (database(""), format!("role_{}", fastrand::u64(..)));
    PostgresSink::connect(&settings).await.unwrap();
    psql(&settings, &format!("CREATE ROLE {role} LOGIN PASSWORD '{role}'"));
    psql(&settings, &format!("GRANT SELECT, INSERT ON cagekit_audit TO {role}"));
    let sink = PostgresSink::connect(&format!("{settings} user={role} password={role}")).await;
    assert_eq!(sink.unwrap().append(draft("one")).await.unwrap().seq(), 1);
}

#[tokio::test]
async fn a_table_that_is_cut_short_foreign_or_unfit_is_refused() {
    let settings = database("");
    let sink = PostgresSink::connect(&settings).await.unwrap();
    sink.append(draft("one")).await.unwrap();
    psql(&settings, "DELETE FROM cagekit_audit");
    assert!(sink.append(draft("one")).await.unwrap_err().to_string().contains("cut short"));

    psql(&settings, "COMMENT ON TABLE cagekit_audit IS 'cagekit audit log, format 2'");
    let latin = database("ENCODING LATIN1 TEMPLATE template0");
    for (settings, cure) in [(settings, "upgrade cagekit"), (latin, "UTF8")] {
        assert!(PostgresSink::connect(&settings).await.unwrap_err().to_string().contains(cure));
    }
}

#[tokio::test]
async fn a_database_that_falls_silent_refuses_calls_and_does_not_hang_them() {
    let settings = database("");
    let port = settings.split(' ').find_map(|pair| pair.strip_prefix("port=")).unwrap();
    let (real, relay) =
        (format!("127.0.0.1:{port}"), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let settings = settings
        .replace(&format!("port={port}"), &format!("port={}", relay.local_addr().unwrap().port()));
    let (is_silent, silence) = tokio::sync::watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = relay.accept().await {
            let (mut server, mut silence) =
                (TcpStream::connect(&real).await.unwrap(), silence.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    _ = silence.wait_for(|&is_silent| is_silent).map(drop) => std::future::pending().await,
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
