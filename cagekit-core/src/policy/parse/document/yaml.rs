//! Builds a document from YAML text.
//!
//! The tree is built from the parser's events, so that a scalar keeps its spelling: `3.10`, `0755`
//! and `no` stay text until a key asks for a number or a boolean.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{Node, ParseError, Value, nested_depth, refuse_duplicates};

/// The maximum memory that the copies made for anchors and aliases may take in total.
const MAX_COPIED_BYTES: usize = 8 << 20;
/// The parser's anchor id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

pub(in crate::policy) fn parse(text: &str) -> Result<Node, ParseError> {
    let events = Parser::new_from_str(text);
    let mut builder = Builder { events, line: None, anchors: HashMap::new(), copied_bytes: 0 };
    let mut document = Node { line: None, value: Value::Null };
    while let Some(node) = builder.next_node(0)? {
        if document.is_null() {
            document = node;
        } else if !node.is_null() {
            return Err(ParseError::new(node.line, "there is a second YAML document", "keep one"));
        }
    }
    Ok(document)
}

/// Builds nodes from the parser's events.
struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: Option<usize>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

impl<'a> Builder<'a> {
    /// Returns the next node, or `None` at the end of a list, a table or the text.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node>, ParseError> {
        loop {
            let Some(event) = self.next_event()? else { return Ok(None) };
            let line = self.line;
            let (value, anchor_id, tag) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let has_str_tag =
                        tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let is_plain = !has_str_tag && matches!(style, ScalarStyle::Plain { .. });
                    let text = value.into_owned();
                    let value = if is_plain { plain_scalar(text) } else { Value::Text(text) };
                    (value, anchor_id, tag)
                }
                Event::SequenceStart { anchor_id, tag, .. } => {
                    (self.list(nested_depth(depth, line)?)?, anchor_id, tag)
                }
                Event::MappingStart { anchor_id, tag, .. } => {
                    (self.table(nested_depth(depth, line)?)?, anchor_id, tag)
                }
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth).map(Some),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };

            if tag.is_some_and(|tag| !is_supported_tag(&tag)) {
                return Err(ParseError::new(
                    line,
                    "a YAML tag is not supported",
                    "remove it, or put the value in quotes",
                ));
            }

            let node = Node { line, value };
            if anchor_id != NO_ANCHOR {
                self.count_copy(&node, depth)?;
                self.anchors.insert(anchor_id, node.clone());
            }
            return Ok(Some(node));
        }
    }

    /// Returns the parser's next event, and records its line.
    fn next_event(&mut self) -> Result<Option<Event<'a>>, ParseError> {
        match self.events.next() {
            None => Ok(None),
            Some(Ok((event, span))) => {
                self.line = Some(span.start.line());
                Ok(Some(event))
            }
            Some(Err(error)) => {
                Err(ParseError::syntax("YAML", Some(error.marker().line()), &error.info()))
            }
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value, ParseError> {
        let mut items = Vec::new();
        while let Some(item) = self.next_node(depth)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn table(&mut self, depth: usize) -> Result<Value, ParseError> {
        let mut entries = Vec::new();
        while let Some(Node { line, value: key }) = self.next_node(depth)? {
            let key = match key {
                Value::Text(text) => text,
                Value::Integer(number) => number.to_string(),
                Value::Boolean(value) => value.to_string(),
                _ => {
                    return Err(ParseError::new(
                        line,
                        format!("a key is {}", key.kind()),
                        "put it in quotes",
                    ));
                }
            };
            let value = self.next_node(depth)?.map_or(Value::Null, |node| node.value);
            entries.push((key, Node { line, value }));
        }
        refuse_duplicates(&entries)?;
        apply_merge_key(entries).map(Value::Table)
    }

    /// Returns a copy of the node that an alias refers to.
    fn alias(&mut self, anchor_id: usize, depth: usize) -> Result<Node, ParseError> {
        let Some(node) = self.anchors.get(&anchor_id).cloned() else {
            return Err(ParseError::new(
                self.line,
                "an alias is inside its own anchor",
                "write the value out",
            ));
        };
        self.count_copy(&node, depth)?;
        Ok(Node { line: self.line, ..node })
    }

    /// Counts a copy against the limits on size and depth. This stops an alias bomb, a small file
    /// whose aliases expand exponentially.
    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<(), ParseError> {
        self.copied_bytes += size_of::<Node>();
        match &node.value {
            Value::Text(text) => self.copied_bytes += text.len(),
            Value::List(items) => {
                let depth = nested_depth(depth, self.line)?;
                for item in items {
                    self.count_copy(item, depth)?;
                }
            }
            Value::Table(entries) => {
                let depth = nested_depth(depth, self.line)?;
                self.copied_bytes += entries.iter().map(|(key, _)| key.len()).sum::<usize>();
                for (_, item) in entries {
                    self.count_copy(item, depth)?;
                }
            }
            _ => {}
        }
        if self.copied_bytes > MAX_COPIED_BYTES {
            let cause = format!("YAML aliases expand to more than {}MiB", MAX_COPIED_BYTES >> 20);
            return Err(ParseError::new(self.line, cause, "use fewer aliases"));
        }
        Ok(())
    }
}

/// Whether a tag is one of YAML's basic types. Any other, such as `!!binary` or `!include`, is
/// refused, because ignoring it would misread the value.
fn is_supported_tag(tag: &Tag) -> bool {
    matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "null" | "seq" | "map"))
}

/// Interprets an unquoted scalar. It becomes an integer only if that prints the same way.
fn plain_scalar(text: String) -> Value {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" => Value::Boolean(true),
        "false" => Value::Boolean(false),
        _ => match text.parse::<i128>() {
            Ok(number) if number.to_string() == text => Value::Integer(number),
            _ => Value::Text(text),
        },
    }
}

/// Applies YAML's merge key `<<`, which adds the entries of other tables that this table lacks.
fn apply_merge_key(mut entries: Vec<(String, Node)>) -> Result<Vec<(String, Node)>, ParseError> {
    let Some((_, source)) = entries.extract_if(.., |(key, _)| key == "<<").next() else {
        return Ok(entries);
    };
    let mut seen: HashSet<String> = entries.iter().map(|(key, _)| key.clone()).collect();
    let tables = match source.value {
        Value::List(tables) => tables,
        _ => vec![source],
    };
    for table in tables {
        let Value::Table(inherited) = table.value else {
            return Err(ParseError::new(
                table.line,
                "`<<` merges what is not a table",
                "give it a table",
            ));
        };
        entries.extend(inherited.into_iter().filter(|(key, _)| seen.insert(key.clone())));
    }
    Ok(entries)
}
