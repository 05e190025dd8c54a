//! Absolute paths in a file's text. Those of the image, such as /usr/bin/env, are everywhere and last
//! as long as the image does, so only scratch space and people's home directories count.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{pattern, role::Role, show};

static PATH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?: ^ | ^\xEF\xBB\xBF | [\s"'`=(\[,:<>] | \#! | :/{2,3} | :- | \s-[A-Za-z] )
           (?<path>
               (?: (?<scratch> /(?:scratch|tmp)/ ) | /(?:home|Users|root)/ | [A-Z]:\\+Users\\+ )
               [\w.\x80-\xFF] [\w./\\\x80-\xFF-]*
           )"#,
    )
});

/// Each one's offset, and what is wrong with it.
pub fn find(
    role: Role,
    content: &[u8],
    is_mounted: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = (usize, String)> {
    role.statements(content).filter_map(move |(offset, line)| {
        let found = PATH.captures_iter(line).find(|found| !is_mounted(&found["path"]))?;
        let fate = match found.name("scratch") {
            Some(_) => "is lost when the sandbox stops",
            None => "does not go with the volume",
        };
        let path = show(&found["path"]);
        Some((offset, format!("{path} {fate}; use a path relative to /workspace")))
    })
}
