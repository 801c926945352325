//! Converts the bridge's values to JavaScript's.

use std::time::UNIX_EPOCH;

use cagekit_bridge::{Data, Spelling};
use napi::bindgen_prelude::{
    Buffer, External, Function, JsObjectValue, Null, Object, ToNapiValue, Unknown,
};
use napi::{Env, Result};
use serde_json::Value;

const MILLISECONDS_PER_SECOND: f64 = 1e3;

pub(crate) fn value(env: &Env, data: Data) -> Result<Unknown<'_>> {
    match data {
        Data::Json(Value::Null) => Null.into_unknown(env),
        Data::Json(Value::Bool(flag)) => flag.into_unknown(env),
        Data::Json(Value::Number(number)) => number.as_f64().into_unknown(env),
        Data::Json(Value::String(text)) => text.into_unknown(env),
        // Arrays and objects go through `JSON.parse`. A model chooses some of the keys, and
        // assigning to `__proto__` would set the object's prototype instead of adding a member.
        Data::Json(nested) => {
            let json: Object<'_> = env.get_global()?.get_named_property_unchecked("JSON")?;
            let parse: Function<'_, String, Unknown<'_>> = json.get_named_property("parse")?;
            parse.call(nested.to_string())
        }
        Data::Bytes(bytes) => Buffer::from(bytes).into_unknown(env),
        Data::Duration(duration) => {
            (duration.as_secs_f64() * MILLISECONDS_PER_SECOND).into_unknown(env)
        }
        Data::Time(time) => {
            let seconds = match time.duration_since(UNIX_EPOCH) {
                Ok(after) => after.as_secs_f64(),
                Err(before) => -before.duration().as_secs_f64(),
            };
            env.create_date(seconds * MILLISECONDS_PER_SECOND)?.into_unknown(env)
        }
        Data::List(items) => {
            let items = items.into_iter().map(|item| value(env, item));
            items.collect::<Result<Vec<_>>>()?.into_unknown(env)
        }
        Data::Record(_, fields) => {
            let mut record = Object::new(env)?;
            for (name, data) in fields {
                let unit = if matches!(data, Data::Duration(_)) { "Ms" } else { "" };
                record.set(Spelling::Camel.of(name) + unit, value(env, data)?)?;
            }
            record.into_unknown(env)
        }
        Data::Object(object) => External::new(object).into_unknown(env),
    }
}
