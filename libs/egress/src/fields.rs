//! The top-level fields of a request's body. One that a server could find twice is refused, since it
//! might take the other.

use std::{borrow::Cow, fmt};

use berth_api::limits::quote;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The value of each of `names` in a JSON object. A string is given without its quotes.
pub fn of_json(body: &[u8], names: &[String]) -> Result<Vec<String>, String> {
    let mut input = serde_json::Deserializer::from_slice(body);
    let found = input.deserialize_map(Wanted(names)).and_then(|found| input.end().map(|()| found));
    each_once(&found.map_err(|error| format!("its body is not a JSON object: {error}"))?, names)
}

pub fn of_form(body: &[u8], names: &[String]) -> Result<Vec<String>, String> {
    let pairs = url::form_urlencoded::parse(body).filter(|(name, _)| is_among(name, names));
    each_once(
        &Vec::from_iter(
            pairs.map(|(name, value)| (name.into(), value.into())).take(names.len() + 1),
        ),
        names,
    )
}

pub fn form_has(body: &[u8], names: &[String]) -> bool {
    url::form_urlencoded::parse(body).any(|(name, _)| is_among(&name, names))
}

/// Go's decoder ignores the case of names.
fn is_among(name: &str, names: &[String]) -> bool {
    names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))
}

fn each_once(found: &[(String, String)], names: &[String]) -> Result<Vec<String>, String> {
    let value = |name: &String| match Vec::from_iter(
        found.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name)),
    )[..]
    {
        [(own, value)] if own == name => Ok(value.clone()),
        [] | [_] => Err(format!("its body has no field {}", quote(name))),
        _ => Err(format!("its body has the field {} twice", quote(name))),
    };
    names.iter().map(value).collect()
}

struct Wanted<'a>(&'a [String]);

impl<'de> Visitor<'de> for Wanted<'_> {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some(name) = map.next_key::<Cow<str>>()? {
            // One more than is wanted already shows that some field is there twice.
            if is_among(&name, self.0) && found.len() <= self.0.len() {
                let raw = map.next_value::<&RawValue>()?.get();
                found.push((name.into(), serde_json::from_str(raw).unwrap_or_else(|_| raw.into())));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_counts_only_at_the_top_and_only_once() {
        let model = |body: &str| of_json(body.as_bytes(), &["model".into()]);
        assert_eq!(model(r#" {"a": {"model": "x"}, "mod\u0065l": "\u0079"} "#).unwrap(), ["y"]);
        for (body, problem) in [
            (r#"{"model": "a", "model": "b"}"#, "twice"),
            (r#"{"model": "a", "MODEL": "b"}"#, "twice"),
            (r#"{"Model": "a"}"#, "no field"),
            (r#"{"model": "a"} {"model": "b"}"#, "not a JSON object"),
            (r#"[{"model": "a"}]"#, "not a JSON object"),
        ] {
            assert!(model(body).unwrap_err().contains(problem), "{body}");
        }
        let names = ["order".into(), "to".into()];
        assert_eq!(of_form(b"to=a+b&nonce=1&order=%37", &names).unwrap(), ["7", "a b"]);
        assert!(of_form(b"to=a&order=1&order=2", &names).unwrap_err().contains("twice"));
    }
}
