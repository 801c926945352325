//! A tree of XML elements without attributes or namespaces, which is all that Maven's settings are.

use std::fmt;

/// A document that is nested deeper than this is refused. Maven's own settings have 7 levels.
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub(super) struct Element {
    pub(super) name: String,
    /// The element's own text, trimmed.
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    pub(super) fn leaf(name: &str, text: impl Into<String>) -> Self {
        Self { name: name.to_owned(), text: text.into(), children: Vec::new() }
    }

    pub(super) fn parent(name: &str, children: Vec<Self>) -> Self {
        Self { name: name.to_owned(), text: String::new(), children }
    }

    /// Parses a document, and drops its comments. One with a DTD is refused.
    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::from_node(roxmltree::Document::parse(text.trim_start()).ok()?.root_element(), 0)
    }

    fn from_node(node: roxmltree::Node<'_, '_>, depth: usize) -> Option<Self> {
        if depth == MAX_DEPTH {
            return None;
        }
        let mut text = String::new();
        let mut children = Vec::new();
        for child in node.children() {
            if child.is_element() {
                children.push(Self::from_node(child, depth + 1)?);
            } else if child.is_text() {
                text += child.text().unwrap_or_default();
            }
        }
        let name = node.tag_name().name().to_owned();
        Some(Self { name, text: text.trim().to_owned(), children })
    }

    pub(super) fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// The text of the child of this name, which is empty if there is no such child.
    pub(super) fn text_of(&self, name: &str) -> &str {
        self.child(name).map_or("", |child| &child.text)
    }

    /// The children of the child of this name.
    pub(super) fn children_of(&self, name: &str) -> &[Self] {
        self.child(name).map_or(&[], |child| &child.children)
    }

    /// Copies this element with only the children of these names.
    pub(super) fn pick(&self, names: &[&str]) -> Self {
        let picked = self.children.iter().filter(|child| names.contains(&child.name.as_str()));
        Self::parent(&self.name, picked.cloned().collect())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        write!(f, "<{}>{text}", self.name)?;
        for child in &self.children {
            child.fmt(f)?;
        }
        writeln!(f, "</{}>", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_comments_are_dropped() {
        let element = Element::parse("<a xmlns='urn:a'><b> 1<!-- x -->&lt;&amp; </b></a>").unwrap();
        assert_eq!(element.text_of("b"), "1<&");
        assert_eq!(element.to_string(), "<a><b>1&lt;&amp;</b>\n</a>\n");
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
        assert!(Element::parse(&nested(MAX_DEPTH)).is_some());
        assert!(Element::parse(&nested(MAX_DEPTH + 1)).is_none());
        assert!(Element::parse(&nested(100_000)).is_none());
    }
}
