//! What `cagekit-link` offers to a backend besides `connect`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{env, fs, io};

use cagekit::WriteOptions;
use cagekit::backend::{ReadOptions, guest, layout};
use cagekit_core::PackOptions;
use cagekit_link::archive::{self, Item, Reader, Writer};
use cagekit_link::system_view::{self, Entry};
use cagekit_link::{Owner, cache, is_own_proc};

use crate::raw_sandbox::start_raw;
use crate::support::{GUEST_FILE, error_code, is_child, run_in_child, temporary_folder};

#[test]
fn the_guest_is_an_executable_in_a_private_cache() {
    let bytes: &[u8] = guest::BYTES;
    assert!(bytes.starts_with(b"\x7fELF"));
    assert!(fs::read(&*GUEST_FILE).unwrap() == bytes);
    assert!(!guest::hash().is_empty());
    let cache = cache::folder().unwrap();
    assert!(GUEST_FILE.starts_with(&cache));
    assert_eq!(fs::metadata(cache).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_layout_describes_the_inside() {
    assert_eq!((layout::WORKSPACE, layout::USER), ("/workspace", "agent"));
    assert_eq!((layout::HOME, layout::HOSTNAME), ("/home/agent", "sandbox"));
    let policy = cagekit::builder().disk("8MiB").check().unwrap();
    assert_eq!(layout::private_bytes(&policy), 8 << 20);
    assert!(layout::private_folders(&policy).contains(&("/tmp", 0o1777)));

    let files = BTreeMap::from_iter(layout::identity_files(1234, 5678));
    assert!(files["/etc/passwd"].contains("agent:x:1234:5678:"));

    assert_eq!(layout::base_env()["HOME"], layout::HOME);
    let image = [("HOME", "/root"), ("WORD", "set")];
    let image = BTreeMap::from(image.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let env = layout::base_env_in_image(&image);
    assert_eq!((env["HOME"].as_str(), env["WORD"].as_str()), (layout::HOME, "set"));
}

#[test]
fn the_system_view_says_what_each_path_is() {
    let entries = system_view::entries();
    assert!(entries.contains(&("/usr".to_owned(), Entry::Folder)));
    assert!(entries.contains(&("/etc/ld.so.cache".to_owned(), Entry::File)));
    for (path, entry) in entries.iter() {
        if let Entry::Link(target) = entry {
            assert!(Path::new(path).is_symlink() && !target.is_empty());
        }
    }
}

#[test]
fn an_owner_is_told_apart_from_a_process_that_has_ended() {
    let owner = Owner::current().unwrap();
    if is_child() {
        return fs::write(env::var("OWNER_FILE").unwrap(), owner.to_string()).unwrap();
    }
    assert!(is_own_proc(std::process::id()) && !is_own_proc(0));
    assert_eq!(Owner::parse(&owner.to_string()), Some(owner));
    assert_eq!(Owner::parse("nobody"), None);
    assert!(!owner.has_outlived(&owner));
    assert!(!owner.has_outlived_maker(OsStr::new(&format!("job-{owner}-1")), "job-"));

    let (_guard, folder) = temporary_folder();
    let file = folder.join("owner");
    let test = "link::an_owner_is_told_apart_from_a_process_that_has_ended";
    run_in_child(test, &[("OWNER_FILE", file.to_str().unwrap())]);
    let ended = fs::read_to_string(file).unwrap();
    assert!(owner.has_outlived(&Owner::parse(&ended).unwrap()));
    assert!(owner.has_outlived_maker(OsStr::new(&format!("job-{ended}-1")), "job-"));
}

/// An item belongs to the guest's protocol, which may change, so it is passed on unread.
#[tokio::test]
async fn a_folder_travels_as_an_archive() {
    let (source, target) = (start_raw().await, start_raw().await);
    for path in ["folder/kept", "folder/cache", "skipped"] {
        source.write_file(path, WriteOptions::default(), &mut &b"text"[..]).await.unwrap();
    }
    target.write_file("stale", WriteOptions::default(), &mut &b""[..]).await.unwrap();

    let mut options = PackOptions::default();
    options.skip = vec!["skipped".to_owned()];
    options.skip_names = vec!["cache".to_owned()];
    options.contents_since = None;
    options.contents_up_to = 1 << 20;
    options.lenient = false;
    options.most_bytes = 1 << 20;
    let read_items = |reader: &mut Reader| {
        let mut items: Vec<(Item, Vec<u8>)> = Vec::new();
        while let Some(item) = reader.next_item()? {
            let mut content = Vec::new();
            reader.read_content(|piece| {
                content.extend_from_slice(piece);
                Ok(())
            })?;
            items.push((item, content));
        }
        Ok((items, archive::system_time(reader.began)))
    };
    let (items, began) = archive::read(&*source, ".", options, read_items).await.unwrap();
    assert!(began > UNIX_EPOCH);

    let write_items = move |writer: &mut Writer| {
        writer.remove(b"stale".to_vec())?;
        for (item, content) in items {
            writer.item(item)?;
            writer.content(&content)?;
        }
        Ok(())
    };
    archive::write(&*target, ".", write_items).await.unwrap();
    let paths = target.list(".", true).await.unwrap().into_iter().map(|entry| entry.path);
    assert_eq!(Vec::from_iter(paths), ["folder", "folder/kept"]);
    let mut content = Vec::new();
    target.read_file("folder/kept", ReadOptions::default(), &mut content).await.unwrap();
    assert_eq!(content, b"text");
    assert_eq!(error_code(target.stat("stale", false).await), "ENOENT");
}

#[test]
fn the_paths_of_an_archive_can_be_checked() {
    assert!(archive::is_plain(b"folder/file") && !archive::is_plain(b"../file"));
    assert_eq!(archive::parent(b"folder/file"), b"folder");
    let missing = io::Error::from_raw_os_error(2);
    assert_eq!(archive::host_error(Path::new("file"), &missing).code(), "ENOENT");
    let maximums = [(archive::MAX_ITEMS, 1_000_000), (archive::MAX_NAME_BYTES, 256 << 20)];
    for (maximum, released) in maximums {
        assert!(maximum >= released);
    }
}
