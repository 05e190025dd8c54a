use proptest::prelude::*;

use super::{read, seeded};
use crate::{DOCUMENT_BYTES, Egress, Scope};

const FILE: &str = r#"name: coder
egress:
  - preset: pypi
  - host: "*.example.test"
  - host: api.example.test
    ports: [8443]
    methods: [GET, POST]
    inject: { header: Authorization, value: "Bearer {secret:api-token}" }
scope:
  read_only: [tests]
  hidden: [answers]
  writable: [tests/generated]
"#;

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = read(FILE).unwrap();
    assert_eq!(clean.0.rules().len(), 3);
    let utf16 = "\u{feff}".encode_utf16().chain(FILE.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(read(Vec::from_iter(utf16)).unwrap(), clean);
    for other in [
        FILE.replace('\n', "\r\n"),
        FILE.replace('\n', "  \n\n"),
        format!("\u{feff}---\n{}", FILE.trim_end()),
        FILE.replace("pypi", "PyPI").replace("GET", "get").replace("example.test", "Example.TEST."),
        FILE.replace("[tests]", "[/workspace/tests/]").replace("[answers]", "[./answers]"),
        r#"{"name": "coder", "egress": [{"preset": "pypi"}, {"host": "*.example.test"},
	{"host": "api.example.test", "ports": [8443], "methods": ["GET", "POST"],
	"inject": {"header": "authorization", "value": "Bearer {secret:api-token}"}}],
	"scope": {"readOnly": ["tests"], "hidden": ["answers"], "writable": ["tests/generated"]}}"#
            .into(),
    ] {
        assert_eq!(read(&other).unwrap(), clean, "{other}");
    }
}

#[test]
fn absent_and_empty_egress_allow_nothing() {
    for file in ["name: a", "name: a\negress:\nscope:", "name: a\negress: []\nscope: {}"] {
        assert_eq!(read(file).unwrap(), (Egress::default(), Scope::default()));
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_cause() {
    for (old, new, line, cause) in [
        ("ports:", "port:", 6, "port"),
        ("scope:", "scopes:", 9, "scopes"),
        ("header:", "head:", 8, "head"),
        ("pypi", "pipy", 3, "no preset \"pipy\", only anthropic"),
        ("*.example", "a*.example", 4, "bad wildcard"),
        ("*.example", "*.*.example", 4, "bad wildcard"),
        ("*.example.test", "*.", 4, "bad wildcard"),
        ("*.example.test", "https://example.test", 4, "leave out the scheme"),
        ("*.example.test", "0x7f.1", 4, "give it as `cidr`"),
        ("host: api.", "host: \"*.api.example.test\" # ", 8, "no wildcard"),
        ("preset: pypi", "cidr: 10.0.0.0/8", 3, "needs `ports`"),
        ("preset: pypi", "cidr: 10.0.0.1/8", 3, "may mean 10.0.0.0/8 or 10.0.0.1"),
        ("preset: pypi", "{preset: pypi, host: a.test}", 3, "exactly one"),
        ("8443", "65536", 6, "65536 is not from 1 to 65535"),
        ("[GET, POST]", "[]", 7, "all or none"),
        ("8443", "https", 6, "expected a port number"),
        ("8443", "-1", 6, "expected a port number"),
        ("[8443]", "8443", 6, "expected a list"),
        ("[GET, POST]", "", 7, "expected a list"),
        ("preset: pypi", "pypi", 3, "expected keys with values"),
        ("pypi", "[pypi, npm]", 3, "expected one text"),
        ("[GET, POST]", "[GET POST]", 7, "not an HTTP method"),
        ("[GET, POST]", "[GET., POST]", 7, "not an HTTP method"),
        ("methods: [GET, POST]", "paths: [/v1/*]", 7, "wildcard"),
        ("methods: [GET, POST]", "ports: [1]", 7, "duplicate mapping key `ports`"),
        ("Authorization", "Host", 8, "cannot be set"),
        ("{secret:api-token}", "sk-live-1234", 8, "names no secret"),
        ("{secret:api-token}", "{secret:api-token", 8, "not closed"),
        ("[answers]", "[../answers]", 11, "has a .."),
        ("[answers]", "[/etc]", 11, "not in /workspace"),
        ("[answers]", "[tests/]", 11, "is read_only too"),
    ] {
        let fault = read(FILE.replace(old, new)).unwrap_err();
        assert!(fault.message.contains(cause), "{new}: {fault}");
        assert!(fault.message.contains(&format!("line {line}")), "{new}: {fault}");
        assert_eq!(fault.metadata["line"], line.to_string(), "{new}: {fault}");
        assert!(!fault.message.contains("sk-live"));
    }
}

#[test]
fn what_is_too_large_or_is_two_files_is_refused() {
    assert!(read(" ".repeat(DOCUMENT_BYTES + 1)).unwrap_err().message.contains("bytes"));
    let rules = "- host: a.test\n".repeat(1001);
    assert!(read(format!("name: a\negress:\n{rules}")).unwrap_err().message.contains("1000"));
    assert!(read(format!("name: a\negress: {}", "[".repeat(100_000))).is_err());
    assert!(read("name: a\n---\nname: b").is_err());
    assert!(read("").is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_is_read_or_refused_as_invalid(at in 0..FILE.len(), byte: u8) {
        let mut file = FILE.as_bytes().to_vec();
        file[at] = byte;
        if let Err(fault) = read(file) {
            prop_assert_eq!(fault.reason, berth_api::Reason::InvalidArgument);
        }
    }
}
