use std::{env, fs, thread};

use super::*;
use crate::disks::DRIVES;

fn calls() -> Vec<Call> {
    let others = [
        Call::Describe,
        Call::Machine { vcpus: 32, memory_mib: 128 },
        Call::BootSource,
        Call::AddNetwork,
        Call::AddVsock,
        Call::Start,
        Call::Pause,
        Call::Resume,
        Call::Save { whole: true },
        Call::Save { whole: false },
        Call::Load,
    ];
    DRIVES
        .iter()
        .flat_map(|drive| [Call::AddDrive(drive), Call::Reopen(drive)])
        .chain(others)
        .collect()
}

/// The part of Swagger 2.0 that Firecracker's uses. Firecracker refuses a field that it does not know.
fn check(value: &Value, schema: &Value, all: &Value) {
    if let Some(pointer) = schema["$ref"].as_str() {
        return check(value, all.pointer(&pointer[1..]).unwrap(), all);
    }
    let number = |of: &Value| of.as_i64();
    let fits = match schema["type"].as_str().unwrap() {
        "string" => {
            value.is_string() && schema["enum"].as_array().is_none_or(|all| all.contains(value))
        }
        "boolean" => value.is_boolean(),
        "integer" => number(value).is_some_and(|it| {
            (number(&schema["minimum"]).unwrap_or(it)..=number(&schema["maximum"]).unwrap_or(it))
                .contains(&it)
        }),
        _ => {
            for (name, field) in value.as_object().unwrap() {
                check(
                    field,
                    schema["properties"].get(name).unwrap_or_else(|| panic!("no field {name}")),
                    all,
                );
            }
            schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|it| value.get(it.as_str().unwrap()).is_some())
        }
    };
    assert!(fits, "{value} is no {schema}");
}

#[test]
fn every_call_is_as_the_published_specification_has_it() {
    let path = env::var_os("BERTH_FIRECRACKER_SPEC")
        .expect("BERTH_FIRECRACKER_SPEC names a release's YAML file");
    let all: Value = serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    for call in calls() {
        let (method, path, body) = call.request();
        let is_it = |pattern: &str| match pattern.split_once('{') {
            Some((start, _)) => path.starts_with(start),
            None => path == pattern,
        };
        let found = all["paths"].as_object().unwrap().iter().find(|(pattern, _)| is_it(pattern));
        let operation = found.and_then(|(_, it)| it.get(method.to_lowercase()));
        let operation = operation.unwrap_or_else(|| panic!("no {method} {path}"));
        match operation["parameters"].as_array().into_iter().flatten().find(|it| it["in"] == "body")
        {
            Some(parameter) => check(&body, &parameter["schema"], &all),
            None => assert!(body.is_null(), "{call:?}"),
        }
    }
}

/// The peer stays connected unless `hangs_up`.
fn answered(answer: &'static str, hangs_up: bool) -> Result<Value> {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    thread::spawn(move || {
        theirs.read_exact(&mut [0; 30]).unwrap();
        answer.bytes().for_each(|byte| _ = theirs.write(&[byte]));
        hangs_up || io::copy(&mut theirs, &mut io::sink()).is_ok()
    });
    Call::Describe.make(ours)
}

#[test]
fn an_answer_is_read_to_its_length_in_any_pieces() {
    assert_eq!(answered("HTTP/1.1 204 \r\nServer: x\r\n\r\n", false).unwrap(), Value::Null);
    assert_eq!(
        answered("HTTP/1.1 200 \r\nContent-Length: 7\r\n\r\n{\"a\":1}", false).unwrap()["a"],
        1
    );
}

#[test]
fn a_refusal_gives_its_reason_and_a_broken_answer_is_no_refusal() {
    let refusal = "HTTP/1.1 400 \r\nContent-Length: 22\r\n\r\n{\"fault_message\":\"no\"}";
    assert!(matches!(answered(refusal, false), Err(Error::Refused(why)) if why.ends_with(": no")));
    for broken in [&refusal[..50], "", "nonsense\r\n\r\n"] {
        assert!(matches!(answered(broken, true), Err(Error::Io(_))), "{broken}");
    }
}

#[test]
fn an_answer_that_never_ends_is_cut_off() {
    let endless = b"HTTP/1.1 200 \r\nContent-Length: 99999999999\r\n\r\n".chain(io::repeat(b' '));
    assert!(read_answer(endless).is_err());
}
