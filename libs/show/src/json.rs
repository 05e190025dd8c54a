//! Protobuf JSON. Fields at their default are printed too, so that scripts find every key.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde::{Serialize, Serializer};

use crate::text::is_unsafe;

/// Parsed at first use: it would otherwise be most of the time that a command takes to start.
static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(berth_api::DESCRIPTORS).expect("the build compiled these descriptors")
});

pub struct Json(DynamicMessage);

impl Json {
    /// Reads `encoded` as the message `berth.{name}`.
    pub fn decode(name: &str, encoded: &[u8]) -> Result<Self> {
        Ok(Self(DynamicMessage::decode(descriptor(name)?, encoded)?))
    }
}

pub fn descriptor(name: &str) -> Result<MessageDescriptor> {
    let descriptor = POOL.get_message_by_name(&format!("berth.{name}"));
    descriptor.with_context(|| format!("no message is named {name}"))
}

/// Reads the message `berth.{name}`.
pub fn parse<M: Message + Default>(name: &str, text: &str) -> Result<M> {
    let mut input = serde_json::Deserializer::from_str(text);
    let message = DynamicMessage::deserialize(descriptor(name)?, &mut input)?;
    input.end()?;
    Ok(message.transcode_to()?)
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Through a `Value`, which sorts keys: a message's maps come in no fixed order.
        let options = SerializeOptions::new().skip_default_fields(false);
        let sorted = self.0.serialize_with_options(serde_json::value::Serializer, &options);
        sorted.map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

pub fn pretty(name: &str, encoded: &[u8]) -> Result<String> {
    document(&Json::decode(name, encoded)?)
}

pub fn document(value: &impl Serialize) -> Result<String> {
    Ok(tame(&serde_json::to_string_pretty(value)?))
}

/// One message of a stream.
pub fn line(name: &str, message: &impl Message) -> Result<String> {
    Ok(tame(&serde_json::to_string(&Json::decode(name, &message.encode_to_vec())?)?))
}

/// Encodes a List response with all of `items`. Every one has its items in field 1.
pub fn page(items: &[impl Message]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::message::encode_repeated(1, items, &mut encoded);
    encoded
}

/// Escapes the characters that JSON allows in a string and a terminal acts on.
pub fn tame(json: &str) -> String {
    let mut tamed = String::with_capacity(json.len());
    for character in json.chars() {
        match character != '\n' && is_unsafe(character) {
            true => tamed += &format!("\\u{:04x}", u32::from(character)),
            false => tamed.push(character),
        }
    }
    tamed
}

#[cfg(test)]
mod tests {
    use berth_api::volume::v1::Volume;
    use serde_json::Value;

    use super::*;

    #[test]
    fn labels_are_printed_in_order() {
        let labels = ('a'..='h').map(|key| (key.to_string(), String::new())).collect();
        let text = line("volume.v1.Volume", &Volume { labels, ..Default::default() }).unwrap();
        let sorted = r#"{"a":"","b":"","c":"","d":"","e":"","f":"","g":"","h":""}"#;
        assert!(text.contains(sorted), "{text}");
    }

    #[test]
    fn controls_are_escaped_and_read_back() {
        let volume = Volume { name: "a\u{9b}\u{7f}\n".into(), size_bytes: 7, ..Default::default() };
        let text = line("volume.v1.Volume", &volume).unwrap();
        assert!(!text.contains(char::is_control), "{text:?}");
        let value: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((&value["name"], &value["sizeBytes"]), (&volume.name.into(), &"7".into()));
    }
}
