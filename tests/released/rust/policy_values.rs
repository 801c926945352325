//! The types of a policy's values.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cagekit::policy::{
    BackendKind, DEFAULT_PATH, FileContent, IntoDuration, IntoSize, LandlockMode, ScopedSecret,
    SecretValue, Size, Span,
};
use cagekit::{Mount, Result, Secret, json};
use serde_json::from_value;

use crate::support::error_code;

struct Pages(u64);

impl IntoSize for Pages {
    fn into_size(self) -> Result<Size> {
        Ok(Size::from_bytes(self.0 * 4096))
    }
}

struct Minutes(u64);

impl IntoDuration for Minutes {
    fn into_duration(self) -> Result<Duration> {
        Ok(Duration::from_secs(self.0 * 60))
    }
}

#[test]
fn a_size_is_a_number_or_text() {
    const SIZE: Size = Size::from_bytes(2048);
    const BYTES: u64 = SIZE.bytes();
    let sizes = [
        SIZE.into_size(),
        BYTES.into_size(),
        2048_usize.into_size(),
        2048_u32.into_size(),
        2048_i32.into_size(),
        2048_i64.into_size(),
        "2KiB".into_size(),
        String::from("2.048 kB").into_size(),
        SIZE.to_string().parse(),
    ];
    for size in sizes {
        assert_eq!(size.unwrap(), SIZE);
    }
    assert_eq!(from_value::<Size>(json!(SIZE)).unwrap(), SIZE);
    assert_eq!(error_code((-1_i32).into_size()), "ConfigError");
}

#[test]
fn a_length_of_time_is_a_duration_or_text() {
    let duration = Duration::from_secs(90);
    let span = Span::from(duration);
    let durations = [
        duration.into_duration(),
        span.into_duration(),
        "1.5min".into_duration(),
        String::from("90").into_duration(),
        span.to_string().parse().map(Span::duration),
    ];
    for converted in durations {
        assert_eq!(converted.unwrap(), duration);
    }
    assert_eq!(from_value::<Span>(json!(span)).unwrap(), span);
    assert_eq!(error_code("soon".into_duration()), "ConfigError");
}

#[test]
fn a_users_own_type_can_be_a_size_or_a_length_of_time() {
    let policy = cagekit::builder().max_output(Pages(2)).lifetime(Minutes(2)).check().unwrap();
    assert_eq!(policy.max_output.bytes(), 8192);
    assert_eq!(policy.lifetime.unwrap().duration(), Duration::from_secs(120));
}

#[test]
fn backends_and_modes_have_names() {
    let backends = [
        (BackendKind::Auto, "auto"),
        (BackendKind::Landlock, "landlock"),
        (BackendKind::Docker, "docker"),
        (BackendKind::Gvisor, "gvisor"),
    ];
    for (backend, name) in backends {
        assert_eq!(name.parse::<BackendKind>().unwrap(), backend);
        assert_eq!(backend.name(), name);
        assert_eq!(backend.to_string(), name);
        assert_eq!(json!(backend), name);
    }
    let modes = [
        (LandlockMode::Auto, "auto"),
        (LandlockMode::Namespaced, "namespaced"),
        (LandlockMode::Bare, "bare"),
    ];
    for (mode, name) in modes {
        assert_eq!(name.parse::<LandlockMode>().unwrap(), mode);
        assert_eq!(json!(mode), name);
    }
    assert_eq!(BackendKind::default(), BackendKind::Auto);
    assert_eq!(LandlockMode::default(), LandlockMode::Auto);
}

#[test]
fn a_path_alone_is_a_read_only_mount() {
    let mounts = [
        Mount::new("/data"),
        Mount::from("/data"),
        Mount::from(Path::new("/data")),
        Mount::from(PathBuf::from("/data")),
        from_value(json!("/data")).unwrap(),
    ];
    for mount in mounts {
        assert_eq!((mount.source, mount.target, mount.readonly), ("/data".into(), None, true));
    }
    let mount = Mount::new("/data").at("/inside").writable();
    assert_eq!((mount.target.as_deref(), mount.readonly), (Some("/inside"), false));
}

#[test]
fn a_files_content_is_text_or_bytes() {
    let contents = [
        FileContent::from("text"),
        FileContent::from(String::from("text")),
        FileContent::from(b"text".as_slice()),
        FileContent::from(b"text".to_vec()),
    ];
    for content in contents {
        assert_eq!(content.as_bytes(), b"text");
    }
}

#[test]
fn a_secret_is_shown_only_on_request() {
    let secret = Secret::value(b"dummy-key".to_vec());
    let value: SecretValue = secret.resolve("key").unwrap();
    assert_eq!(value.expose(), b"dummy-key");
    assert!(!format!("{secret:?} {value:?} {}", json!(secret)).contains("dummy"));
    assert_eq!(error_code(Secret::from_env("NO_SUCH_VARIABLE").resolve("key")), "ConfigError");

    let scoped = ScopedSecret::new(secret.clone(), ["api.example.test"]);
    assert_eq!((scoped.secret, scoped.send_to), (secret, vec!["api.example.test".to_owned()]));
}

#[test]
fn the_default_path_has_the_systems_programs() {
    assert!(DEFAULT_PATH.split(':').any(|folder| folder == "/usr/bin"));
}
