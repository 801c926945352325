//! The names of keys, and the codes that a page sees for them.

use cagekit_core::text::quoted;
use serde_json::{Value, json};

use super::failure::{Failure, Step};

const SHIFT: u8 = 8;

/// Each modifier's names, and its bit in the protocol.
const MODIFIERS: [(&[&str], u8); 4] = [
    (&["alt", "option"], 1),
    (&["control", "ctrl", "controlormeta"], 2),
    (&["meta", "cmd", "command"], 4),
    (&["shift"], SHIFT),
];

/// Each named key: its name in the DOM, another name for it, and its legacy code.
const NAMED_KEYS: [(&str, &str, u32); 15] = [
    ("Backspace", "", 8),
    ("Tab", "", 9),
    ("Enter", "return", 13),
    ("Escape", "esc", 27),
    ("Space", " ", 32),
    ("PageUp", "", 33),
    ("PageDown", "", 34),
    ("End", "", 35),
    ("Home", "", 36),
    ("ArrowLeft", "left", 37),
    ("ArrowUp", "up", 38),
    ("ArrowRight", "right", 39),
    ("ArrowDown", "down", 40),
    ("Insert", "", 45),
    ("Delete", "del", 46),
];
const LEGACY_CODE_OF_F1: u32 = 112;

/// A key, with the modifiers that are held while it is pressed.
#[derive(Default)]
pub(super) struct Key {
    name: String,
    code: String,
    legacy_code: u32,
    /// What the key types.
    text: String,
    modifiers: u8,
}

impl Key {
    /// Parses a key such as `Enter`, `a` or `Control+Shift+K`.
    pub(super) fn parse(combination: &str) -> Step<Self> {
        let mut rest = combination;
        let mut modifiers = 0;
        while let Some((first, after)) = rest.split_once('+')
            && let Some((_, bit)) =
                MODIFIERS.iter().find(|(names, _)| names.contains(&&*first.to_lowercase()))
        {
            modifiers |= bit;
            rest = after;
        }

        let Some(mut key) = Self::named(rest, modifiers) else {
            let cure = "give one character or a name such as Enter, Tab, Escape or ArrowDown, \
                        perhaps after Control+, Shift+ or Alt+";
            return Err(Failure::explained(format!("{} is not a key", quoted(combination)), cure));
        };
        if key.name == "F5" || key.code == "KeyR" && modifiers & !SHIFT != 0 {
            let cause = "a key cannot reload the page";
            return Err(Failure::explained(cause, "call browser_navigate with the page's URL"));
        }
        key.modifiers = modifiers;
        if modifiers & !SHIFT != 0 {
            key.text.clear();
        }
        Ok(key)
    }

    fn named(name: &str, modifiers: u8) -> Option<Self> {
        let is_named = |(usual, other, _): &&(&str, &str, u32)| {
            !name.is_empty()
                && (name.eq_ignore_ascii_case(usual) || name.eq_ignore_ascii_case(other))
        };
        if let Some(&(usual, _, legacy_code)) = NAMED_KEYS.iter().find(is_named) {
            let (name, text) = match usual {
                "Space" => (" ", " "),
                "Enter" => (usual, "\r"),
                _ => (usual, ""),
            };
            return Some(Self {
                name: name.into(),
                code: usual.into(),
                legacy_code,
                text: text.into(),
                modifiers,
            });
        }
        if let Some(Ok(number @ 1..=12)) = name.strip_prefix(['F', 'f']).map(str::parse::<u32>) {
            let name = format!("F{number}");
            let legacy_code = LEGACY_CODE_OF_F1 + number - 1;
            return Some(Self { code: name.clone(), name, legacy_code, ..Self::default() });
        }
        let character: char =
            name.parse().ok().filter(|character: &char| !character.is_control())?;
        Some(Self::typing(if modifiers & SHIFT == 0 {
            character
        } else {
            character.to_ascii_uppercase()
        }))
    }

    /// The key that types this character.
    pub(super) fn typing(character: char) -> Self {
        let upper = character.to_ascii_uppercase();
        let (code, legacy_code) = match upper {
            'A'..='Z' => (format!("Key{upper}"), upper.into()),
            '0'..='9' => (format!("Digit{upper}"), upper.into()),
            ' ' => ("Space".to_owned(), upper.into()),
            _ => (String::new(), 0),
        };
        Self { name: character.into(), code, legacy_code, text: character.into(), modifiers: 0 }
    }

    /// The parameters of `Input.dispatchKeyEvent` for pressing the key, and for releasing it.
    pub(super) fn events(&self) -> [Value; 2] {
        let press = if self.text.is_empty() { "rawKeyDown" } else { "keyDown" };
        [(press, self.text.as_str()), ("keyUp", "")].map(|(kind, text)| {
            json!({
                "type": kind,
                "key": self.name,
                "code": self.code,
                "windowsVirtualKeyCode": self.legacy_code,
                "text": text,
                "modifiers": self.modifiers,
            })
        })
    }
}
