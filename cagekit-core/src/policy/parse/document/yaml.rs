//! YAML text.
//!
//! The tree is built from the parser's events, so that a scalar keeps its spelling: `3.10`, `0755`
//! and `no` stay text until a key asks for a number or a boolean.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{Node, Problem, Value, deeper, refuse_duplicates};

/// How much memory the copies that anchors and aliases make may take in all.
const MAX_COPIED_BYTES: usize = 8 << 20;

pub(in crate::policy) fn parse(text: &str) -> Result<Node, Problem> {
    let events = Parser::new_from_str(text);
    let mut builder = Builder { events, line: None, anchors: HashMap::new(), copied_bytes: 0 };
    let mut document = Node { line: None, value: Value::Null };
    while let Some(node) = builder.node(0)? {
        if document.is_null() {
            document = node;
        } else if !node.is_null() {
            return Err(Problem::new(node.line, "there is a second YAML document", "keep one"));
        }
    }
    Ok(document)
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: Option<usize>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

impl<'a> Builder<'a> {
    /// The next node, or none at the end of a list, a table or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        loop {
            let Some(event) = self.event()? else { return Ok(None) };
            let line = self.line;
            let (value, anchor_id, tag) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text =
                        tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    (
                        scalar(
                            value.into_owned(),
                            is_text || !matches!(style, ScalarStyle::Plain { .. }),
                        ),
                        anchor_id,
                        tag,
                    )
                }
                Event::SequenceStart { anchor_id, tag, .. } => {
                    (self.list(deeper(depth, line)?)?, anchor_id, tag)
                }
                Event::MappingStart { anchor_id, tag, .. } => {
                    (self.table(deeper(depth, line)?)?, anchor_id, tag)
                }
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth).map(Some),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            if tag.is_some_and(|tag| !is_understood(&tag)) {
                return Err(Problem::new(
                    line,
                    "a YAML tag is not supported",
                    "remove it, or put the value in quotes",
                ));
            }
            let node = Node { line, value };
            if anchor_id != 0 {
                self.count_copy(&node, depth)?;
                self.anchors.insert(anchor_id, node.clone());
            }
            return Ok(Some(node));
        }
    }

    fn event(&mut self) -> Result<Option<Event<'a>>, Problem> {
        let next = self.events.next().transpose();
        let next = next
            .map_err(|error| Problem::syntax("YAML", Some(error.marker().line()), &error.info()))?;
        Ok(next.map(|(event, span)| {
            self.line = Some(span.start.line());
            event
        }))
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        std::iter::from_fn(|| self.node(depth).transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn table(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut entries = Vec::new();
        while let Some(Node { line, value: key }) = self.node(depth)? {
            let key = match key {
                Value::Text(text) => text,
                Value::Integer(number) => number.to_string(),
                Value::Boolean(value) => value.to_string(),
                _ => {
                    return Err(Problem::new(
                        line,
                        format!("a key is {}", key.kind()),
                        "put it in quotes",
                    ));
                }
            };
            let value = self.node(depth)?.map_or(Value::Null, |node| node.value);
            entries.push((key, Node { line, value }));
        }
        refuse_duplicates(&entries)?;
        merge(entries).map(Value::Table)
    }

    fn alias(&mut self, anchor_id: usize, depth: usize) -> Result<Node, Problem> {
        let Some(node) = self.anchors.get(&anchor_id).cloned() else {
            return Err(Problem::new(
                self.line,
                "an alias is inside its own anchor",
                "write the value out",
            ));
        };
        self.count_copy(&node, depth)?;
        Ok(Node { line: self.line, ..node })
    }

    /// Holds a copy to the limits on size and depth, which stops an alias bomb.
    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<(), Problem> {
        self.copied_bytes += size_of::<Node>();
        match &node.value {
            Value::Text(text) => self.copied_bytes += text.len(),
            Value::List(items) => {
                let depth = deeper(depth, self.line)?;
                items.iter().try_for_each(|item| self.count_copy(item, depth))?;
            }
            Value::Table(entries) => {
                let depth = deeper(depth, self.line)?;
                self.copied_bytes += entries.iter().map(|(key, _)| key.len()).sum::<usize>();
                entries.iter().try_for_each(|(_, item)| self.count_copy(item, depth))?;
            }
            _ => {}
        }
        if self.copied_bytes > MAX_COPIED_BYTES {
            let cause = format!("YAML aliases expand to more than {}MiB", MAX_COPIED_BYTES >> 20);
            return Err(Problem::new(self.line, cause, "use fewer aliases"));
        }
        Ok(())
    }
}

/// Ignoring any other tag, such as `!!binary` or `!include`, would misread its value.
fn is_understood(tag: &Tag) -> bool {
    matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "null" | "seq" | "map"))
}

fn scalar(text: String, is_quoted: bool) -> Value {
    match text.as_str() {
        _ if is_quoted => Value::Text(text),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" => Value::Boolean(true),
        "false" => Value::Boolean(false),
        _ => match text.parse::<i128>() {
            Ok(number) if number.to_string() == text => Value::Integer(number),
            _ => Value::Text(text),
        },
    }
}

/// Applies `<<`, which adds the keys of other tables that this one lacks.
fn merge(mut entries: Vec<(String, Node)>) -> Result<Vec<(String, Node)>, Problem> {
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
            return Err(Problem::new(
                table.line,
                "`<<` merges what is not a table",
                "give it a table",
            ));
        };
        entries.extend(inherited.into_iter().filter(|(key, _)| seen.insert(key.clone())));
    }
    Ok(entries)
}
