//! The network presets (`pypi`, `npm`, `cargo`, `rubygems`, `go` and `maven`), which follow the
//! settings of the host's package clients. `tests/package_clients` has the tests with the clients
//! that are slow to install.
//!
//! Each test creates a home folder whose settings name only mock servers, and runs itself again
//! with that home. The `rerun_role()` branch of a test is the part that runs in that child process.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use cagekit::{SandboxHandle, json};

use crate::mock_servers::{in_own_network, start_dns_server};
use crate::package_servers::PackageServer;
use crate::support::*;

const PASSWORD: &str = "hunter2-of-the-index";

/// `me:` and the password, in Base64.
const BASIC_CREDENTIALS: &str = "bWU6aHVudGVyMi1vZi10aGUtaW5kZXg=";

/// A temporary home folder for a child process. Its `bin` is first on the child's `PATH`.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes an executable shell script.
    fn write_script(&self, name: &str, body: &str) {
        let path = self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Builds a command that runs `test` again, with this home and a clean environment.
    fn rerun(&self, test: &str, role: &str) -> Command {
        let mut command = rerun(&format!("package_presets::{test}"), role, &[]);
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| !name.starts_with("CAGEKIT_") && name != "KUBECONFIG") {
            command.env_remove(name);
        }
        let home = self.0.path();
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", home.display());
        command.env("HOME", home).env("PATH", path).current_dir(home);
        command
    }
}

/// Fetches `url` from inside the sandbox. Returns the body, or the status of an HTTP error, or
/// `unreachable`. `headers` is the inside of a Python dictionary.
async fn http_get(sandbox: &SandboxHandle, url: &str, headers: &str) -> String {
    let code = format!(
        "import urllib.request as r\n\
         try: print(r.urlopen(r.Request('{url}', headers={{{headers}}})).read().decode())\n\
         except OSError as error: print(getattr(error, 'code', 'unreachable'))"
    );
    python(sandbox, &code).await
}

/// Closes the sandbox, and asserts that the index's login was not in its environment, its files or
/// its audit log.
async fn assert_no_login_inside(sandbox: &SandboxHandle) {
    let script = "env; find /dev/shm /home/agent /tmp -type f -size -99k -not -path '*/venv/*' \
                  -exec cat {} + | tr -cd '[:print:]'";
    let inside = sandbox.run(script).max_output("64MiB").await.unwrap().stdout_text().into_owned();
    assert!(inside.contains("PATH="));
    sandbox.close().await.unwrap();
    let visible_text =
        format!("{inside} {sandbox:?} {}", json!(sandbox.audit_log().await.unwrap()));
    assert!(!visible_text.contains(PASSWORD) && !visible_text.contains(BASIC_CREDENTIALS));
}

fn assert_saw_no_login(server: &PackageServer) {
    let requests = server.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.authorization.is_none()));
}

#[tokio::test]
async fn pip_installs_from_the_hosts_indexes() {
    if rerun_role().is_some() {
        let sandbox = start(builder().network(["pypi"]).call_timeout(HANG_TIMEOUT)).await;
        sh(&sandbox, "python3 -m venv venv && venv/bin/pip install first second").await;
        let names = "venv/bin/python -c 'import first, second; print(first.NAME, second.NAME)'";
        assert_eq!(sh(&sandbox, names).await, "first second");
        assert_no_login_inside(&sandbox).await;
        return;
    }

    let main =
        PackageServer::start().requiring_authorization(&format!("Basic {BASIC_CREDENTIALS}"));
    let extra =
        PackageServer::start().requiring_authorization(&format!("Basic {BASIC_CREDENTIALS}"));
    let downloads = PackageServer::start();
    let extra_downloads = PackageServer::start();
    main.add_wheel("six", &downloads);
    main.add_wheel("first", &downloads);
    extra.add_wheel("second", &extra_downloads);

    let home = Home::new();
    let mut venv = Command::new("/usr/bin/python3");
    assert!(venv.args(["-m", "venv"]).arg(home.0.path()).status().unwrap().success());

    let main = main.address;
    let extra = extra.url("/simple");
    let config = format!(
        "[install]\nindex-url = http://me:{PASSWORD}@{main}/simple\nextra-index-url =\n  {extra}\n"
    );
    home.write(".netrc", &format!("machine 127.0.0.1 login me password {PASSWORD}"));
    let mut host = home.rerun("pip_installs_from_the_hosts_indexes", "host");
    host.env("PIP_CONFIG_FILE", home.write("pip.conf", &config));
    assert_passes(host);
    assert_saw_no_login(&downloads);
}

#[tokio::test]
async fn npm_installs_from_the_hosts_registries() {
    if rerun_role().is_some() {
        let sandbox = start(builder().network(["npm"]).call_timeout(HANG_TIMEOUT)).await;
        sh(&sandbox, "npm install --no-audit --no-update-notifier first @team/second").await;
        let names = "node -p \"require('first') + ' ' + require('@team/second')\"";
        assert_eq!(sh(&sandbox, names).await, "first @team/second");
        assert_no_login_inside(&sandbox).await;
        return;
    }

    let main = PackageServer::start().requiring_authorization(&format!("Bearer {PASSWORD}"));
    let team =
        PackageServer::start().requiring_authorization(&format!("Basic {BASIC_CREDENTIALS}"));
    let downloads = PackageServer::start();
    main.add_tarball("ms", &downloads);
    main.add_tarball("first", &downloads);
    team.add_tarball("@team/second", &team);

    let home = Home::new();
    let main = main.address;
    let team = team.address;
    let config = format!(
        "registry=http://{main}\n//{main}/:_authToken=${{TOKEN}}\n\
         @team:registry=http://me:{PASSWORD}@{team}/\n"
    );
    home.write(".npmrc", &config);

    // The preset must follow the caller's settings, and ignore the project's `.npmrc`.
    let project_registry = PackageServer::start();
    home.write("project/package.json", "{}");
    home.write("project/.npmrc", &format!("@stray:registry={}", project_registry.url("/")));
    let mut host = home.rerun("npm_installs_from_the_hosts_registries", "host");
    host.env("TOKEN", PASSWORD).env("NPM_CONFIG_GLOBALCONFIG", home.write("global", ""));
    host.current_dir(home.0.path().join("project"));
    assert_passes(host);
    assert_saw_no_login(&downloads);
    assert_eq!(project_registry.requests(), []);
}

#[tokio::test]
async fn cargo_follows_source_replacement() {
    needs!(HostFolders);
    if let Some(urls) = rerun_role() {
        let (index, download) = urls.split_once(' ').unwrap();
        let sandbox = start(builder().network(["cargo"])).await;
        let config = sh(&sandbox, "cat ~/.cargo/config.toml").await;
        assert!(config.contains(&format!("index = \"sparse+{index}\"")), "{config}");
        let token = config.split_once("\ntoken = ").unwrap().1;
        let headers = format!("'Authorization': {token}");
        assert!(http_get(&sandbox, &format!("{index}config.json"), &headers).await.contains("dl"));
        assert_eq!(http_get(&sandbox, download, "").await, "crate");
        assert_no_login_inside(&sandbox).await;

        // When a host folder is mounted at `~/.cargo`, the preset writes nothing into it.
        let callers_folder = tempfile::tempdir().unwrap();
        let mut mount = cagekit::Mount::new(callers_folder.path()).at("/home/agent/.cargo");
        mount.readonly = false;
        start_with_mounts(builder().network(["cargo"]).mount(mount)).await;
        assert_eq!(fs::read_dir(callers_folder.path()).unwrap().count(), 0);
        return;
    }

    let index = PackageServer::start().requiring_authorization(PASSWORD);
    let downloads = PackageServer::start();
    let config = json!({ "dl": downloads.url("/{crate}"), "auth-required": true });
    index.serve("/index/config.json", "application/json", config.to_string());
    downloads.serve("/tiny", "text/plain", "crate");

    let home = Home::new();
    let url = index.url("/index/");
    home.write_script("bin/cargo", "exit 1");
    let config = format!(
        "source.crates-io.replace-with = 'a'\nsource.a.replace-with = 'b'\n\
         registries.b.index = 'sparse+{url}'"
    );
    home.write(".cargo/config.toml", &config);
    home.write(".cargo/credentials.toml", &format!("registries.b.token = '{PASSWORD}'"));
    let role = format!("{url} {}", downloads.url("/tiny"));
    assert_passes(home.rerun("cargo_follows_source_replacement", &role));
}

#[tokio::test]
async fn cargo_without_settings_shows_its_index_to_a_proxy() {
    if let Some(url) = rerun_role() {
        let sandbox = start(builder().network(["cargo"])).await;
        assert_eq!(http_get(&sandbox, &url, "").await, "index");
        return;
    }

    // The mock index does not speak TLS, so the gateway's own request to it fails at once.
    let index = PackageServer::start();
    let home = Home::new();
    index.serve("/", "text/plain", "index");
    let code = format!(
        "import os, http.client as h; proxy = h.HTTPConnection(os.environ['CARGO_HTTP_PROXY'][7:]); \
         proxy.request('CONNECT', '{}'); proxy.getresponse()",
        index.address
    );
    home.write_script("bin/cargo", &format!("exec /usr/bin/python3 -c \"{code}\""));
    assert_passes(home.rerun("cargo_without_settings_shows_its_index_to_a_proxy", &index.url("/")));
}

#[tokio::test]
async fn gem_sources_are_followed_and_remembered() {
    needs!(InThisProcess);
    if let Some(source) = rerun_role() {
        let sandbox = start(builder().network(["rubygems"])).await;
        assert_eq!(sh(&sandbox, "cat $GEMRC").await, format!(":sources:\n- \"{source}\""));
        assert_eq!(http_get(&sandbox, &format!("{source}gems/rake-13.0.6.gem"), "").await, "gem");
        start(builder().network(["rubygems"])).await.close().await.unwrap();
        assert_no_login_inside(&sandbox).await;
        return;
    }

    let source =
        PackageServer::start().requiring_authorization(&format!("Basic {BASIC_CREDENTIALS}"));
    let downloads = PackageServer::start();
    source.redirect("/gems/rake-13.0.6.gem", &downloads.url("/rake"));
    downloads.serve("/rake", "text/plain", "gem");
    let home = Home::new();
    home.write(".gemrc", &format!("---\n:sources:\n- http://me:{PASSWORD}@{}\n", source.address));
    assert_passes(home.rerun("gem_sources_are_followed_and_remembered", &source.url("/")));

    // The first start made two requests: one to learn the download's host, and one to follow the
    // redirect there. The sandbox made one, and the second start made none.
    assert_eq!(source.requests().len(), 3);
}

#[tokio::test]
async fn an_index_cannot_open_another_private_address() {
    if let Some(other) = rerun_role() {
        let sandbox = start(builder().network(["rubygems"])).await;
        assert_eq!(http_get(&sandbox, &other, "").await, "403");
        return;
    }

    let source = PackageServer::start();
    let other = PackageServer::start_on("127.0.0.2");
    source.redirect("/gems/rake-13.0.6.gem", &other.url("/"));
    other.serve("/", "text/plain", "private");
    let home = Home::new();
    home.write_script("bin/gem", &format!("echo {}", source.url("/")));
    assert_passes(home.rerun("an_index_cannot_open_another_private_address", &other.url("/")));
    assert!(!source.requests().is_empty() && other.requests().is_empty());
}

#[tokio::test]
async fn an_index_that_is_down_at_the_start_is_allowed() {
    if rerun_role().is_none() {
        let home = Home::new();
        assert_passes(home.rerun("an_index_that_is_down_at_the_start_is_allowed", "host"));
        return;
    }

    // Binding reserves the port. Connections to it are refused until `listen` is called.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    fs::write(".gemrc", format!(":sources:\n- http://{address}\n")).unwrap();
    let sandbox = start(builder().network(["rubygems"])).await;
    let listener = socket.listen(1).unwrap();
    let port = address.port();
    let code = format!("import socket; socket.create_connection(('127.0.0.1', {port})).send(b'x')");
    python(&sandbox, &code).await;
    tokio::time::timeout(HANG_TIMEOUT, listener.accept()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_client_that_is_missing_or_in_the_project_is_not_followed() {
    if let Some(project) = rerun_role() {
        for preset in ["pypi", "npm", "cargo", "rubygems", "go", "maven"] {
            // With an image, the image's own client would be asked next. So use the default
            // backend, which has the host's system, whichever backend is under test.
            let error =
                cagekit::builder().workspace(&project).network([preset]).start().await.unwrap_err();
            let text = error.to_string();
            assert_eq!(error.code(), cagekit::Error::config("", "").code());
            assert!(text.contains(preset) && text.contains("there is no"), "{text}");
            assert!(text.to_lowercase().contains("list the hosts by name"), "{text}");
        }
        return;
    }

    let home = Home::new();
    for name in ["pip", "uv", "npm", "pnpm", "yarn", "bun", "cargo", "gem", "go", "mvn"] {
        home.write_script(&format!("project/bin/{name}"), ": > ~/ran");
        home.write_script(&format!("relative/{name}"), ": > ~/ran");
    }

    let project = home.0.path().join("project").display().to_string();
    let test = "a_client_that_is_missing_or_in_the_project_is_not_followed";
    let mut host = home.rerun(test, &project);
    host.env("PATH", format!("relative:{project}/bin"));
    assert_passes(host);
    assert!(!home.0.path().join("ran").exists());
}

#[tokio::test]
async fn a_download_host_may_have_the_private_address_of_its_index() {
    let test = "package_presets::a_download_host_may_have_the_private_address_of_its_index";
    let home = Home::new();
    let config_file = home.write("pip.conf", "").display().to_string();
    let env = [("HOME", home.0.path().to_str().unwrap()), ("PIP_CONFIG_FILE", &config_file)];
    if !in_own_network(test, &env) {
        return;
    }
    // Every name with `inner` in it resolves to 127.0.0.1.
    start_dns_server();
    let downloads = PackageServer::start();
    downloads.serve("/six.whl", "application/zip", "wheel");
    let port = downloads.address.port();

    // The last two rows are the controls, in which the index has another address.
    for (index_address, index_host, download_host, expected) in [
        ("127.0.0.1", "inner-index.test", "inner-files.test", "wheel"),
        ("127.0.0.1", "inner-index.test", "inner-index.test", "wheel"),
        ("127.0.0.1", "inner-index.test", "127.0.0.1", "wheel"),
        ("127.0.0.1", "127.0.0.1", "inner-files.test", "wheel"),
        ("127.0.0.1", "pinned.test", "inner-files.test", "wheel"),
        ("127.0.0.2", "127.0.0.2", "inner-files.test", "403"),
        ("127.0.0.2", "pinned.test", "inner-files.test", "403"),
    ] {
        let index = PackageServer::start_on(index_address);
        let file = format!("http://{download_host}:{port}/six.whl");
        index.serve("/six/", "text/html", format!("<a href='{file}'>six</a>"));
        let config = format!("[global]\nindex-url = http://{index_host}:{}", index.address.port());
        fs::write(std::env::var("PIP_CONFIG_FILE").unwrap(), config).unwrap();

        let sandbox =
            start(builder().network(["pypi"]).pinned_host("pinned.test", index_address)).await;
        assert_eq!(http_get(&sandbox, &file, "").await, expected, "{index_host} {download_host}");
    }
}

/// For each client that has settings of its own: its preset, its file in the home folder, the
/// file's text, and the file or variable that leads the client inside to the index. In the text,
/// `URL` stands for the index with its login.
const CLIENT_SETTINGS: [(&str, &str, &str, &str); 9] = [
    ("pypi", ".config/uv/uv.toml", "[[index]]\nurl = 'URL'", "cat ${XDG_CONFIG_DIRS%%:*}/uv/*"),
    ("npm", ".config/pnpm/rc", "registry=URL", "cat ~/.config/pnpm/rc"),
    ("npm", ".config/pnpm/auth.ini", "@a:registry=URL", "cat ~/.config/pnpm/auth.ini"),
    ("npm", ".config/pnpm/config.yaml", "registry: URL", "cat ~/.config/pnpm/config.yaml"),
    ("npm", ".yarnrc", "registry \"URL\"", "cat ~/.yarnrc"),
    ("npm", ".yarnrc.yml", "npmRegistryServer: URL", "cat ~/.yarnrc.yml"),
    ("npm", ".bunfig.toml", "install.registry = 'URL'", "cat ~/.bunfig.toml"),
    ("go", ".config/go/env", "GOPROXY=URL\nGOSUMDB=off", "echo $GOPROXY"),
    (
        "maven",
        ".m2/settings.xml",
        "<settings><mirrors><mirror><mirrorOf>*</mirrorOf><url>URL</url></mirror></mirrors></settings>",
        "cat $CAGEKIT_MAVEN/settings.xml",
    ),
];

/// Points pip and npm at a server, so that neither is asked for its default.
fn name_main_indexes(home: &Project) -> String {
    let url = PackageServer::start().url("/");
    home.write(".config/pip/pip.conf", &format!("[global]\nindex-url = {url}"));
    home.write(".npmrc", &format!("registry={url}"));
    url
}

#[tokio::test]
async fn each_clients_own_settings_are_followed_unless_a_sandbox_could_write_them() {
    needs!(HostFolders);
    let test =
        "package_presets::each_clients_own_settings_are_followed_unless_a_sandbox_could_write_them";
    let Some(home) = Project::rerun_as_home(test, &[]) else { return };
    name_main_indexes(&home);

    for (preset, file, text, show_inside) in CLIENT_SETTINGS {
        let index =
            PackageServer::start().requiring_authorization(&format!("Basic {BASIC_CREDENTIALS}"));
        index.serve("/team/page", "text/plain", "page");
        let url = format!("http://me:{PASSWORD}@{}/team", index.address);
        home.write(file, &text.replace("URL", &url));

        let sandbox = start(builder().network([preset])).await;
        assert!(sh(&sandbox, show_inside).await.contains(&index.url("/team")), "{file}");
        assert_eq!(http_get(&sandbox, &index.url("/team/page"), "").await, "page", "{file}");
        assert_eq!(http_get(&sandbox, &index.url("/other/a.jar"), "").await, "401", "{file}");
        assert_no_login_inside(&sandbox).await;

        home.run_on_host(&format!("mv {file} workspace/planted; ln -s ~/workspace/planted {file}"));
        assert_start_refused(home.builder().network([preset]), "could rewrite it").await;
        fs::remove_file(home.path(file)).unwrap();
    }
}

#[tokio::test]
async fn bad_settings_are_explained_without_being_quoted() {
    let test = "package_presets::bad_settings_are_explained_without_being_quoted";
    let Some(home) = Project::rerun_as_home(test, &[]) else { return };
    let url = name_main_indexes(&home);
    let encrypted = format!(
        "<settings><mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors>\
         <servers><server><id>a</id><password>{{SECRETSECRET}}</password></server></servers></settings>"
    );

    for (preset, file, text, expected) in [
        ("pypi", ".config/uv/uv.toml", "SECRET", "is not valid TOML"),
        ("pypi", ".config/uv/uv.toml", "index-url = 'ftp://me:SECRET@a'", "not an HTTP or HTTPS"),
        ("npm", ".yarnrc.yml", "a: [SECRET", "is not valid YAML"),
        ("npm", ".bunfig.toml", "install.registry = 'SECRET'", "not an HTTP or HTTPS"),
        ("go", ".config/go/env", "GOPROXY=ftp://me:SECRET@a", "not an HTTP or HTTPS"),
        ("maven", ".m2/settings.xml", "<a>SECRET</b>", "is not valid XML"),
        ("maven", ".m2/settings.xml", &encrypted, "is encrypted"),
    ] {
        home.write(file, &text.replace("SECRET", PASSWORD));
        let error = builder().network([preset]).start().await.unwrap_err();
        assert!(!error.to_string().contains(PASSWORD), "{error}");
        assert_error(error, "ConfigError", expected);
        fs::remove_file(home.path(file)).unwrap();
    }
}

#[tokio::test]
async fn a_kept_home_follows_the_callers_settings_and_keeps_its_own_files() {
    needs!(HostFolders);
    let test = "package_presets::a_kept_home_follows_the_callers_settings_and_keeps_its_own_files";
    let Some(home) = Project::rerun_as_home(test, &[]) else { return };
    let with_npm = || home.builder().home("project").network(["npm"]);
    let run = async |script: &str| {
        let sandbox = start(with_npm()).await;
        let output = sh(&sandbox, script).await;
        sandbox.close().await.unwrap();
        output
    };

    let first = name_main_indexes(&home);
    home.write(".bunfig.toml", "install.exact = true");
    assert!(run("cat ~/.npmrc ~/.bunfig.toml; echo mine > ~/.yarnrc.yml").await.contains(&first));

    let second = name_main_indexes(&home);
    fs::remove_file(home.path(".bunfig.toml")).unwrap();
    assert!(run("test ! -e ~/.bunfig.toml && cat ~/.npmrc").await.ends_with(&second));
    assert_eq!(run("cat ~/.yarnrc.yml").await, "mine");

    // A link that a sandbox left there does not lead the next start to a host folder.
    let elsewhere = canary_folder();
    let target = elsewhere.path().display();
    run(&format!("cd; rm .npmrc; ln -s {target}/pnpm .npmrc; ln -s {target} .config")).await;
    run("test -L ~/.npmrc").await;
    home.write(".config/pnpm/rc", "save-exact=true");
    assert_start_refused(with_npm(), "cannot write ~/.config/pnpm/rc").await;
    assert!(!elsewhere.path().join("pnpm").exists());
}
