//! JavaScript's values as the bridge's. The outer result is what a getter threw.

use cagekit_bridge::{Failure, Input, MAX_DEPTH};
use napi::bindgen_prelude::{
    FromNapiValue, Function, JsObjectValue, KeyCollectionMode, KeyConversion, KeyFilter, Object,
    Uint8Array, Unknown,
};
use napi::{Env, JsValue, Result, ValueType};

type Converted = cagekit_bridge::Result<Input>;

const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

/// An error names the member that it is about.
pub(crate) fn arguments(env: &Env, given: Unknown<'_>) -> Result<Converted> {
    convert(env, given, None, MAX_DEPTH)
}

pub(crate) fn value(env: &Env, given: Unknown<'_>, name: &str) -> Result<Converted> {
    convert(env, given, Some(name), MAX_DEPTH)
}

fn convert(env: &Env, given: Unknown<'_>, name: Option<&str>, depth: usize) -> Result<Converted> {
    Ok(Ok(match given.get_type()? {
        ValueType::Undefined | ValueType::Null => Input::Nothing,
        ValueType::Boolean => Input::Bool(bool::from_unknown(given)?),
        ValueType::Number => match f64::from_unknown(given)? {
            whole if whole.fract() == 0.0 && whole.abs() <= LARGEST_EXACT => {
                Input::Integer(whole as i64)
            }
            number => Input::Number(number),
        },
        ValueType::String => Input::Text(String::from_unknown(given)?),
        ValueType::Function => Input::Function,
        ValueType::Object if depth == 0 => {
            return Ok(Err(Failure::too_deep(name.unwrap_or("options"))));
        }
        ValueType::Object => return object(env, Object::from_unknown(given)?, name, depth - 1),
        other => Input::Foreign(format!("a {other}")),
    }))
}

fn object(env: &Env, given: Object<'_>, name: Option<&str>, depth: usize) -> Result<Converted> {
    if given.is_array()? {
        let mut items = Vec::new();
        for index in 0..given.get_array_length()? {
            match convert(env, given.get_element(index)?, name, depth)? {
                Ok(item) => items.push(item),
                failed => return Ok(failed),
            }
        }
        return Ok(Ok(Input::List(items)));
    }
    // A Map, a URL or a promise has no members of its own, and would pass for an empty table.
    match class_of(env, &given)?.as_deref() {
        None => {}
        Some("Uint8Array") if given.is_typedarray()? => {
            return Ok(Ok(Input::Bytes(Uint8Array::from_unknown(given.to_unknown())?.to_vec())));
        }
        Some(class) => return Ok(Ok(Input::Foreign(format!("an object of type {class}")))),
    }
    if inherits_members(given)? {
        return Ok(Ok(Input::Foreign("an object with inherited members".to_owned())));
    }
    let mut entries = Vec::new();
    for (text, key) in own_keys(&given, KeyFilter::Enumerable)? {
        match convert(env, given.get_property_unchecked(key)?, name.or(Some(&text)), depth)? {
            Ok(value) => entries.push((text, value)),
            failed => return Ok(failed),
        }
    }
    Ok(Ok(Input::Map(entries)))
}

fn own_keys<'a>(given: &Object<'a>, filter: KeyFilter) -> Result<Vec<(String, Unknown<'a>)>> {
    let (own, as_text) = (KeyCollectionMode::OwnOnly, KeyConversion::NumbersToStrings);
    let keys = given.get_all_property_names(own, filter, as_text)?;
    let mut named = Vec::new();
    for index in 0..keys.get_array_length()? {
        let key: Unknown<'_> = keys.get_element(index)?;
        if key.get_type()? == ValueType::String {
            named.push((String::from_unknown(key)?, key));
        }
    }
    Ok(named)
}

/// Only an object's own members are read, so an inherited `approve` would be lost without a word.
fn inherits_members(mut object: Object<'_>) -> Result<bool> {
    for _ in 0..MAX_DEPTH {
        let prototype = object.get_prototype()?;
        if prototype.get_type()? == ValueType::Null {
            return Ok(false);
        }
        object = Object::from_unknown(prototype)?;
        // It may be another realm's `Object.prototype`, as under Jest.
        if object.has_own_property("isPrototypeOf")? {
            return Ok(false);
        }
        if own_keys(&object, KeyFilter::AllProperties)?.iter().any(|it| it.0 != "constructor") {
            break;
        }
    }
    Ok(true)
}

fn class_of(env: &Env, given: &Object<'_>) -> Result<Option<String>> {
    if given.is_date()? {
        return Ok(Some("Date".to_owned()));
    }
    let symbol: Function<'_> = env.get_global()?.get_named_property("Symbol")?;
    let tag: Unknown<'_> = symbol.get_named_property_unchecked("toStringTag")?;
    let class: Unknown<'_> = given.get_property_unchecked(tag)?;
    (class.get_type()? == ValueType::String).then(|| String::from_unknown(class)).transpose()
}
