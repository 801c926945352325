//! Finds the mirrors and repositories in Maven's settings, and gives the Maven inside the same ones.
//!
//! Java ignores the proxy variables and has its own trust store, so the Maven inside is given both
//! as well. `mvn` and the wrapper `mvnw` learn of all this from `~/.mavenrc`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cagekit_core::{Files, INTERNAL_FOLDER, Result};

use super::ask::Question;
use super::host_settings::{self, HostSettings};
use super::index::{Index, basic_authorization, not_an_http_url};
use super::xml::Element;
use super::{Settings, documents};
use crate::proxy::listener::PROXY_ADDRESS;
use crate::proxy::login::ProxyLogin;
use crate::tls::java_keystore;

/// The id of Maven's default repository.
const CENTRAL: &str = "central";

/// A profile's two lists of repositories.
const REPOSITORY_LISTS: [&str; 2] = ["repositories", "pluginRepositories"];

/// The script that Maven's launchers source. It passes the settings as the global ones, so that a
/// project's `-s` and a `~/.m2/settings.xml` inside still apply. Java takes its home folder from the
/// account, which in bare mode is the caller's.
const MAVENRC: &str = r#"if [ -n "${CAGEKIT_MAVEN-}" ]; then
  MAVEN_OPTS="-Duser.home=$HOME ${MAVEN_OPTS-}"
  if [ -f "$CAGEKIT_MAVEN/roots.jks" ]; then
    MAVEN_OPTS="-Djavax.net.ssl.trustStore=$CAGEKIT_MAVEN/roots.jks $MAVEN_OPTS"
  fi
  if [ -f "$CAGEKIT_MAVEN/toolchains.xml" ]; then
    set -- --global-toolchains "$CAGEKIT_MAVEN/toolchains.xml" "$@"
  fi
  set -- --global-settings "$CAGEKIT_MAVEN/settings.xml" "$@"
fi
"#;

const NO_TOOLCHAINS: &str = "<toolchains/>";

/// A project whose parent does not exist. Offline, Maven's error names the repository that it would
/// have asked.
const ORPHAN_POM: &str = "<project><modelVersion>4.0.0</modelVersion><artifactId>b</artifactId>\
    <parent><groupId>a</groupId><artifactId>a</artifactId><version>1</version></parent></project>";

/// The sections of the `settings.xml` for the sandbox, except its proxies.
pub(crate) struct MavenSettings(Vec<Element>);

impl MavenSettings {
    /// Writes the settings and the trust store. `roots` is a PEM bundle.
    pub(crate) async fn write(
        &self,
        files: Files<'_>,
        login: Option<&ProxyLogin>,
        roots: &str,
    ) -> Result<()> {
        let mut sections = self.0.clone();
        let proxies = ["http", "https"].map(|protocol| proxy(protocol, login));
        sections.push(Element::parent("proxies", proxies.into()));
        let xml = Element::parent("settings", sections).to_string();
        files.write(&format!("{INTERNAL_FOLDER}/maven/settings.xml"), xml).await?;

        // Only bare mode has a login. There Maven would fail on its installation's toolchains file,
        // which it sees and cannot read.
        if login.is_some() {
            files.write(&format!("{INTERNAL_FOLDER}/maven/toolchains.xml"), NO_TOOLCHAINS).await?;
        }
        if !roots.is_empty() {
            let store = java_keystore::encode(roots);
            files.write(&format!("{INTERNAL_FOLDER}/maven/roots.jks"), store).await?;
        }
        Ok(())
    }
}

fn proxy(protocol: &str, login: Option<&ProxyLogin>) -> Element {
    let mut fields = vec![
        Element::leaf("id", format!("cagekit-{protocol}")),
        Element::leaf("protocol", protocol),
        Element::leaf("host", PROXY_ADDRESS.ip().to_string()),
        Element::leaf("port", PROXY_ADDRESS.port().to_string()),
        Element::leaf("nonProxyHosts", "localhost|127.0.0.1"),
    ];
    if let Some((user, password)) = login.and_then(ProxyLogin::user_and_password) {
        fields.extend([Element::leaf("username", user), Element::leaf("password", password)]);
    }
    Element::parent("proxy", fields)
}

pub(super) async fn settings(host: &mut HostSettings<'_>) -> Result<Settings> {
    let config = MavenConfig::read(host)?;
    let mut settings = Settings::default();

    let mut mirrors = Vec::new();
    for mirror in config.list("mirrors") {
        let mut copy = mirror.pick(&["id", "mirrorOf", "layout", "mirrorOfLayouts", "blocked"]);
        let url = expand(mirror.text_of("url"), None);
        let url = if mirror.text_of("blocked") == "true" {
            unused_url(&url)
        } else {
            config.add_repository(host, mirror.text_of("id"), &url, &mut settings)?
        };
        copy.children.push(Element::leaf("url", url));
        mirrors.push(copy);
    }

    let mut profiles = Vec::new();
    for profile in config.list("profiles") {
        profiles.push(config.copy_profile(host, profile, &mut settings)?);
    }

    if !config.replaces_central() {
        // The default repository's login is only for publishing, so it is never sent.
        settings.add(ask_for_default(host).await?);
    }

    let copy_list = |name| Element::parent(name, config.items(name).cloned().collect());
    let package_config = &mut settings.package_config;
    package_config.maven = Some(MavenSettings(vec![
        Element::parent("mirrors", mirrors),
        Element::parent("profiles", profiles),
        copy_list("activeProfiles"),
        copy_list("pluginGroups"),
    ]));
    package_config.home_files.insert(".mavenrc", MAVENRC.to_owned());
    package_config.set_variable("CAGEKIT_MAVEN", format!("{INTERNAL_FOLDER}/maven"));
    Ok(settings)
}

async fn ask_for_default(host: &HostSettings<'_>) -> Result<Index> {
    let question = Question {
        programs: &[&["mvn"]],
        // In bare mode Maven would fail on its installation's files, which it sees and cannot read.
        arguments: &["--offline", "-B", "-q", "-gs", "settings", "-gt", "toolchains", "validate"],
        // The first option shortens Java's start. The second keeps it out of the caller's `~/.m2`.
        env: vec![("MAVEN_OPTS", "-XX:TieredStopAtLevel=1 -Duser.home=.".into())],
        files: vec![
            ("pom.xml".into(), ORPHAN_POM.into()),
            ("settings".into(), "<settings/>".into()),
            ("toolchains".into(), NO_TOOLCHAINS.into()),
        ],
        answer_contains: Some("offline mode"),
        ..Question::default()
    };
    let output = host.ask(&question).await?;
    default_in_error(&output).ok_or_else(|| host.preset_error("Maven names no default repository"))
}

fn default_in_error(output: &str) -> Option<Index> {
    let (_, rest) = output.split_once(&format!("{CENTRAL} ("))?;
    Index::parse(rest.split([')', ',']).next()?)
}

/// The user's `settings.xml` and the installation's, the stronger first.
struct MavenConfig(Vec<Element>);

impl MavenConfig {
    fn read(host: &mut HostSettings<'_>) -> Result<Self> {
        let program = host.program("mvn")?.map(|program| host.real_path(&program)).transpose()?;
        let installation = program.as_deref().and_then(host_settings::prefix_of);
        let user_file = named_in_arguments(["-s", "--settings"])
            .or_else(|| host_settings::in_home_folder(".m2/settings.xml"));
        let global_file = named_in_arguments(["-gs", "--global-settings"])
            .or_else(|| installation.map(|folder| folder.join("conf/settings.xml")));

        let mut roots = Vec::new();
        for file in user_file.into_iter().chain(global_file) {
            if let Some(text) = host.read(&file)? {
                let invalid = || documents::invalid(host, &file, "XML");
                roots.push(Element::parse(&text).ok_or_else(invalid)?);
            }
        }
        Ok(Self(roots))
    }

    /// The items of a section, from both files.
    fn items(&self, section: &str) -> impl Iterator<Item = &Element> {
        self.0.iter().flat_map(move |document| document.children_of(section))
    }

    /// Like [`items`](Self::items), with only the first item of each id.
    fn list(&self, section: &str) -> Vec<&Element> {
        let mut list: Vec<&Element> = Vec::new();
        for item in self.items(section) {
            if list.iter().all(|known| known.text_of("id") != item.text_of("id")) {
                list.push(item);
            }
        }
        list
    }

    /// Copies a profile's repositories and the conditions that activate it. Its properties are left
    /// out, because people keep passphrases and tokens there.
    fn copy_profile(
        &self,
        host: &HostSettings<'_>,
        profile: &Element,
        settings: &mut Settings,
    ) -> Result<Element> {
        let mut copy = profile.pick(&["id", "activation"]);
        for list_name in REPOSITORY_LISTS {
            let mut repositories = Vec::new();
            for repository in profile.children_of(list_name) {
                let id = repository.text_of("id");
                let url = expand(repository.text_of("url"), Some(profile));
                // Maven never connects to a mirrored repository, whose URL is often made up.
                let url = if self.is_mirrored(id, &url) {
                    unused_url(&url)
                } else {
                    self.add_repository(host, id, &url, settings)?
                };
                let mut entry = repository.pick(&["id", "layout", "releases", "snapshots"]);
                entry.children.push(Element::leaf("url", url));
                repositories.push(entry);
            }
            copy.children.push(Element::parent(list_name, repositories));
        }
        Ok(copy)
    }

    /// Adds a repository with the login of the server of that id, and returns its URL without any
    /// login.
    fn add_repository(
        &self,
        host: &HostSettings<'_>,
        id: &str,
        url: &str,
        settings: &mut Settings,
    ) -> Result<String> {
        let login = match self.items("servers").find(|server| server.text_of("id") == id) {
            Some(server) => login(host, server)?,
            None => None,
        };
        let setting = format!("the URL of Maven's repository {id:?}");
        settings
            .add_location(url, login)
            .ok_or_else(|| host.preset_error(&not_an_http_url(&setting)))
    }

    fn is_mirrored(&self, id: &str, url: &str) -> bool {
        self.list("mirrors").iter().any(|mirror| covers(mirror.text_of("mirrorOf"), id, url))
    }

    /// Whether a mirror, or a profile that is always active, takes the default repository's place
    /// for both dependencies and plugins.
    fn replaces_central(&self) -> bool {
        let is_active = |profile: &&Element| {
            let is_default = profile
                .child("activation")
                .is_some_and(|activation| activation.text_of("activeByDefault") == "true");
            is_default || self.items("activeProfiles").any(|id| id.text == profile.text_of("id"))
        };
        let is_redefined = |list_name| {
            let profiles = self.list("profiles").into_iter().filter(is_active);
            let mut repositories = profiles.flat_map(|profile| profile.children_of(list_name));
            repositories.any(|item| item.text_of("id") == CENTRAL)
        };
        // The default repository is remote and has TLS, which is all that a pattern can ask.
        self.is_mirrored(CENTRAL, "https://remote.invalid")
            || REPOSITORY_LISTS.into_iter().all(is_redefined)
    }
}

/// The copy of a URL that Maven requires and never connects to.
fn unused_url(url: &str) -> String {
    Index::without_login(url).unwrap_or_else(|| "file:///dev/null".to_owned())
}

/// The file that one of these options names in `MAVEN_ARGS`.
fn named_in_arguments(options: [&str; 2]) -> Option<PathBuf> {
    let arguments = host_settings::variable("MAVEN_ARGS")?;
    let mut words = arguments.split([' ', '\t', '\n', '=']).filter(|word| !word.is_empty());
    words.find(|word| options.contains(word))?;
    words.next().map(Into::into)
}

/// Whether a mirror's `mirrorOf` covers a repository.
fn covers(mirror_of: &str, id: &str, url: &str) -> bool {
    let remote = Index::parse(url)
        .filter(|index| !matches!(index.url.host_str(), Some("localhost" | "127.0.0.1")));
    let mut is_covered = false;
    for pattern in mirror_of.split(',').map(str::trim) {
        match pattern {
            _ if pattern == id => return true,
            _ if pattern.strip_prefix('!') == Some(id) => return false,
            "*" => is_covered = true,
            "external:*" => is_covered |= remote.is_some(),
            "external:http:*" => is_covered |= remote.as_ref().is_some_and(|it| !it.origin.is_tls),
            _ => {}
        }
    }
    is_covered
}

/// The `Authorization` value of a `<server>`: its header of that name, or its user and password.
fn login(host: &HostSettings<'_>, server: &Element) -> Result<Option<String>> {
    let configuration = server.child("configuration");
    for header in configuration.into_iter().flat_map(|it| it.children_of("httpHeaders")) {
        if header.text_of("name").eq_ignore_ascii_case("authorization") {
            return Ok(Some(expand(header.text_of("value"), None)));
        }
    }

    let user = expand(server.text_of("username"), None);
    let password = expand(server.text_of("password"), None);
    if is_encrypted(&password) {
        return Err(host.preset_error(&format!(
            "the password of Maven's server {:?} is encrypted, and cagekit reads only a plain one or \
             `${{env.NAME}}`",
            server.text_of("id")
        )));
    }
    if user.is_empty() && password.is_empty() {
        return Ok(None);
    }
    Ok(Some(basic_authorization(user.as_bytes(), password.as_bytes())))
}

/// Maven writes an encrypted password between braces, with any comment around them.
fn is_encrypted(password: &str) -> bool {
    const SHORTEST_CIPHERTEXT: usize = 40;
    let inside = password.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    inside.is_some_and(|(ciphertext, _)| ciphertext.len() >= SHORTEST_CIPHERTEXT)
}

/// Replaces `${env.NAME}`, `${user.home}` and the properties of `profile`.
fn expand(text: &str, profile: Option<&Element>) -> String {
    let properties = profile.into_iter().flat_map(|profile| profile.children_of("properties"));
    let properties: BTreeMap<&str, &str> =
        properties.map(|property| (property.name.as_str(), property.text.as_str())).collect();
    host_settings::expand_references(text, |name| match name.strip_prefix("env.") {
        Some(name) => host_settings::variable(name),
        None if name == "user.home" => host_settings::variable("HOME"),
        None => properties.get(name).map(|value| expand(value, None)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_covers_what_its_patterns_say() {
        let (local, plain, secure) =
            ("http://localhost:81", "http://a.example", "https://a.example");
        for (pattern, url) in [("*", local), ("b, a", local), ("external:http:*", plain)] {
            assert!(covers(pattern, "a", url), "{pattern}");
        }
        for (pattern, url) in
            [("*,!a", secure), ("b", secure), ("external:*", local), ("external:http:*", secure)]
        {
            assert!(!covers(pattern, "a", url), "{pattern}");
        }
    }
}
