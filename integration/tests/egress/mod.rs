//! What leaves a sandbox, and what is added on the way. All of it happens in a network with no way out.

mod effects;
pub mod image;
pub mod mock;
mod models;
pub mod sealed;
pub mod site;
pub mod witness;

mod audit;
mod changes;
mod denial;
mod injection;
mod planted;
mod protocols;
mod saving;
mod tools;
mod unavailable;
mod workflows;

/// Adds the secret `token`.
const INJECT: &str = r#"inject: { header: Authorization, value: "Bearer {secret:token}" }"#;
const API: &str =
    r#"host: api.test, inject: { header: Authorization, value: "Bearer {secret:token}" }"#;
const OPEN: &str = "host: open.test";
const TOKEN: &str = "sk-0123456789abcdefghij";
const BEARER: &str = "Bearer sk-0123456789abcdefghij";
/// curl's options.
const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

#[track_caller]
fn mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{text:?} does not mention {part:?}");
    }
}
