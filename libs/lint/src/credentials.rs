//! Likely credentials, which every snapshot, fork and export would copy.

use std::{borrow::Cow, collections::HashSet, sync::LazyLock};

use regex::bytes::Regex;

use crate::{pattern, role::Role};

/// What issuers begin their tokens with. These count in tests, docs and comments too.
const TOKENS: &[(&str, &str)] = &[
    ("an Anthropic key", r"sk-ant-[\w-]{32,}"),
    ("an AWS access key", r"A[KS]IA[A-Z0-9]{16}\b"),
    ("a Berth token", r"berth_(?:admin_)?[\w-]{43}"),
    ("a GitHub token", r"gh[oprsu]_[A-Za-z0-9]{36,} | github_pat_\w{60,}"),
    ("a GitLab token", r"glpat-[\w-]{20,}"),
    ("a Google API key", r"AIza[\w-]{35}"),
    ("a Hugging Face token", r"hf_[A-Za-z]{34}\b"),
    ("an npm token", r"npm_[A-Za-z0-9]{36}\b"),
    ("an OpenAI key", r"sk-(?:proj|svcacct|admin)-[\w-]{32,} | sk-[A-Za-z0-9]{48}\b"),
    ("a PyPI token", r"pypi-AgE[\w-]{50,}"),
    ("a Slack token", r"xox[abprs]-\d[\w-]{20,}"),
    ("a Stripe key", r"[rs]k_live_[A-Za-z0-9]{20,}"),
];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let each = Vec::from_iter(TOKENS.iter().map(|(_, token)| format!("({token})")));
    pattern(&format!(r"\b (?: {} )", each.join("|")))
});

/// With some of its body, since code that parses keys has the first line too.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"-----BEGIN [A-Z\x20]* PRIVATE\x20KEY----- (?: \s | \\[rn] )+ [A-Za-z0-9+/]{40}")
});

static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i) :// [\w.%+-]* : ( [\w.%+!~=-]{8,} ) @
            | (?: secret | token | password | passwd | (?:api|access|secret|private)[_-]?key )
              ["']? \s* [:=] \s* ["']? ( [\w+/=-]{20,} ) (?: ["'] | \s* $ )"#,
    )
});

/// Each one's offset, and what it looks like.
pub fn find(role: Role, content: &[u8]) -> impl Iterator<Item = (usize, String)> {
    let earnest = role.earnest(content);
    let tokens = TOKEN.captures_iter(content).filter_map(move |found| {
        let (index, token) = found.iter().skip(1).enumerate().find_map(|(n, it)| Some((n, it?)))?;
        // AWS's own samples end so.
        let sample = token.start() >= earnest.len() && token.as_bytes().ends_with(b"EXAMPLE");
        (variety(token.as_bytes()) >= 12 && !sample).then(|| (token.start(), TOKENS[index].0))
    });
    let keys = PRIVATE_KEY.find_iter(earnest).map(|key| (key.start(), "a private key"));
    let passwords = role.statements(content).filter_map(|(offset, line)| {
        let found = PASSWORD.captures_iter(line).find_map(|found| {
            found.get(1).or(found.get(2)).filter(|value| looks_random(value.as_bytes()))
        });
        Some((offset + found?.end(), "a password or key"))
    });
    let advice = "keep it as a secret, which a policy adds to requests";
    let all = tokens.chain(keys).chain(passwords);
    all.map(move |(offset, what)| (offset, format!("this looks like {what}; {advice}")))
}

pub fn mask(text: &[u8]) -> Cow<'_, [u8]> {
    TOKEN.replace_all(text, b"***")
}

/// A name or a placeholder says what it is, or has no digits, or few different characters.
fn looks_random(value: &[u8]) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("(?i) example | password | secret"));
    !WORD.is_match(value)
        && value.iter().any(u8::is_ascii_digit)
        && value.iter().any(u8::is_ascii_alphabetic)
        && variety(value) >= 8
}

fn variety(value: &[u8]) -> usize {
    HashSet::<&u8>::from_iter(value).len()
}
