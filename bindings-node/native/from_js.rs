//! Converts JavaScript's values to the bridge's.
//!
//! The functions return nested results. The outer error is a JavaScript exception, such as one that
//! a getter threw. The inner error is the bridge's refusal of the value.

use cagekit_bridge::{Failure, Input, MAX_DEPTH};
use napi::bindgen_prelude::{
    FromNapiValue, Function, JsObjectValue, KeyCollectionMode, KeyConversion, KeyFilter, Object,
    Uint8Array, Unknown,
};
use napi::{Env, JsValue, Result, ValueType};

type Converted = cagekit_bridge::Result<Input>;

/// Up to this size, a JavaScript number holds every integer exactly.
const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;

/// Converts an object of arguments. An error names the member that is wrong.
pub(crate) fn arguments(env: &Env, js_value: Unknown<'_>) -> Result<Converted> {
    convert(env, js_value, None, MAX_DEPTH)
}

/// Converts one value. An error names the argument `name`.
pub(crate) fn value(env: &Env, js_value: Unknown<'_>, name: &str) -> Result<Converted> {
    convert(env, js_value, Some(name), MAX_DEPTH)
}

fn convert(
    env: &Env,
    js_value: Unknown<'_>,
    name: Option<&str>,
    depth_left: usize,
) -> Result<Converted> {
    Ok(Ok(match js_value.get_type()? {
        ValueType::Undefined | ValueType::Null => Input::Nothing,
        ValueType::Boolean => Input::Bool(bool::from_unknown(js_value)?),
        ValueType::Number => match f64::from_unknown(js_value)? {
            number if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER => {
                Input::Integer(number as i64)
            }
            number => Input::Number(number),
        },
        ValueType::String => Input::Text(String::from_unknown(js_value)?),
        ValueType::Function => Input::Function,
        ValueType::Object if depth_left == 0 => {
            return Ok(Err(Failure::too_deep(name.unwrap_or("options"))));
        }
        ValueType::Object => {
            return convert_object(env, Object::from_unknown(js_value)?, name, depth_left - 1);
        }
        other => Input::Foreign(format!("a {other}")),
    }))
}

fn convert_object(
    env: &Env,
    js_value: Object<'_>,
    name: Option<&str>,
    depth_left: usize,
) -> Result<Converted> {
    if js_value.is_array()? {
        let mut items = Vec::new();
        for index in 0..js_value.get_array_length()? {
            match convert(env, js_value.get_element(index)?, name, depth_left)? {
                Ok(item) => items.push(item),
                failed => return Ok(failed),
            }
        }
        return Ok(Ok(Input::List(items)));
    }
    // A Map, a URL or a promise has no members of its own, so without this check it would be taken
    // for an empty table.
    match class_of(env, &js_value)?.as_deref() {
        None => {}
        Some("Uint8Array") if js_value.is_typedarray()? => {
            return Ok(Ok(Input::Bytes(Uint8Array::from_unknown(js_value.to_unknown())?.to_vec())));
        }
        Some(class) => return Ok(Ok(Input::Foreign(format!("an object of type {class}")))),
    }
    if inherits_members(js_value)? {
        return Ok(Ok(Input::Foreign("an object with inherited members".to_owned())));
    }
    let mut entries = Vec::new();
    for (key_name, key) in own_keys(&js_value, KeyFilter::Enumerable)? {
        match convert(
            env,
            js_value.get_property_unchecked(key)?,
            name.or(Some(&key_name)),
            depth_left,
        )? {
            Ok(value) => entries.push((key_name, value)),
            failed => return Ok(failed),
        }
    }
    Ok(Ok(Input::Map(entries)))
}

/// Lists an object's own string keys, each as Rust text and as a JavaScript value.
fn own_keys<'a>(js_value: &Object<'a>, filter: KeyFilter) -> Result<Vec<(String, Unknown<'a>)>> {
    let keys = js_value.get_all_property_names(
        KeyCollectionMode::OwnOnly,
        filter,
        KeyConversion::NumbersToStrings,
    )?;
    let mut string_keys = Vec::new();
    for index in 0..keys.get_array_length()? {
        let key: Unknown<'_> = keys.get_element(index)?;
        if key.get_type()? == ValueType::String {
            string_keys.push((String::from_unknown(key)?, key));
        }
    }
    Ok(string_keys)
}

/// Whether an object inherits a member from anything but `Object.prototype`. Such an object is
/// refused: only its own members are read, so an inherited `approve` would be ignored in silence.
fn inherits_members(mut object: Object<'_>) -> Result<bool> {
    for _ in 0..MAX_DEPTH {
        let prototype = object.get_prototype()?;
        if prototype.get_type()? == ValueType::Null {
            return Ok(false);
        }
        object = Object::from_unknown(prototype)?;
        // `Object.prototype` is recognised by a member, because it may be another realm's, as under
        // Jest.
        if object.has_own_property("isPrototypeOf")? {
            return Ok(false);
        }
        let keys = own_keys(&object, KeyFilter::AllProperties)?;
        if keys.iter().any(|(name, _)| name != "constructor") {
            return Ok(true);
        }
    }
    Ok(true)
}

/// Names the class of a date, or of an object that has a `Symbol.toStringTag`.
fn class_of(env: &Env, js_value: &Object<'_>) -> Result<Option<String>> {
    if js_value.is_date()? {
        return Ok(Some("Date".to_owned()));
    }
    let symbol: Function<'_> = env.get_global()?.get_named_property("Symbol")?;
    let tag: Unknown<'_> = symbol.get_named_property_unchecked("toStringTag")?;
    let class: Unknown<'_> = js_value.get_property_unchecked(tag)?;
    if class.get_type()? == ValueType::String {
        String::from_unknown(class).map(Some)
    } else {
        Ok(None)
    }
}
