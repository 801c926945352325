//! Which tools the policy's `tools` key allows.
//!
//! Besides the names of tools, the key takes two groups: `default`, and `browser`, whose tools are
//! off unless they are named. A user's own tool keeps its name, even if that is a group's or a
//! browser tool's, because programs older than those names must go on working.

const DEFAULT_GROUP: &str = "default";
const BROWSER_GROUP: &str = "browser";

/// The names that stand for several tools.
pub const TOOL_GROUPS: [&str; 2] = [DEFAULT_GROUP, BROWSER_GROUP];

/// The built-in tools of the group `browser`.
pub const BROWSER_TOOLS: [&str; 16] = [
    "browser_navigate",
    "browser_snapshot",
    "browser_click",
    "browser_hover",
    "browser_type",
    "browser_select",
    "browser_upload",
    "browser_press",
    "browser_scroll",
    "browser_wait",
    "browser_back",
    "browser_tabs",
    "browser_dialog",
    "browser_screenshot",
    "browser_evaluate",
    "browser_console",
];

/// The policy's `tools`, with the names of the user's own tools.
#[derive(Debug, Clone, Default)]
pub struct ToolSelection {
    /// The value of `tools`. `None` means the group `default`.
    pub named: Option<Vec<String>>,
    /// The names of the user's own tools.
    pub custom: Vec<String>,
}

impl ToolSelection {
    /// Whether the tool of this name may be called. A group is allowed if all its tools are.
    pub fn allows(&self, name: &str) -> bool {
        let is_browser_tool = BROWSER_TOOLS.contains(&name) && !self.is_custom(name);
        if is_browser_tool {
            self.names(name) || self.names_group(BROWSER_GROUP)
        } else if name == BROWSER_GROUP && !self.is_custom(name) {
            BROWSER_TOOLS.iter().all(|tool| self.allows(tool))
        } else {
            self.named.is_none() || self.names(name) || self.names_group(DEFAULT_GROUP)
        }
    }

    /// Whether the user has a tool of this name.
    pub fn is_custom(&self, name: &str) -> bool {
        self.custom.iter().any(|custom| custom == name)
    }

    fn names(&self, name: &str) -> bool {
        self.named.iter().flatten().any(|named| named == name)
    }

    fn names_group(&self, group: &str) -> bool {
        self.names(group) && !self.is_custom(group)
    }
}

/// Returns what `add.tools` makes of an unset `tools`, or `None` if it adds nothing to the default.
pub(crate) fn default_tools_with(added: &[String]) -> Option<Vec<String>> {
    let is_off = |name: &String| name == BROWSER_GROUP || BROWSER_TOOLS.contains(&name.as_str());
    added.iter().any(is_off).then(|| vec![DEFAULT_GROUP.to_owned()])
}
