use http::Request;

use super::{rule::Verdict, *};

fn confines(writable: bool) -> Confines {
    Confines { bucket: "data".into(), prefix: "in/".into(), writable }
}

/// `line` is a method, a URL and perhaps the source of a copy.
fn ask(
    admit: fn(&Confines, &Asked) -> Verdict<Passed>,
    writable: bool,
    line: &str,
) -> Verdict<Passed> {
    let words = Vec::from_iter(line.split(' '));
    let request = Request::builder().method(words[0]).uri(words[1]);
    let request = request.header("authorization", "mine").header("x-amz-acl", "public-read");
    let request = words
        .get(2)
        .into_iter()
        .fold(request, |it, source| it.header("x-amz-copy-source", *source));
    admit(&confines(writable), &Asked::of(&request.body(()).unwrap().into_parts().0))
}

#[test]
fn an_s3_driver_reaches_only_its_prefix() {
    for line in [
        "GET /data/in/a",
        "GET /data?prefix=in/.",
        "PUT /data/in/a /data/in/b",
        "POST /data/in/a?uploads",
        "DELETE /data/in/a",
    ] {
        let passed = ask(s3::admit, true, line).expect(line);
        assert!(passed.headers.keys().all(|name| name == "x-amz-copy-source"), "{line}");
        assert_eq!(ask(s3::admit, false, line).is_ok(), line.starts_with("GET"), "{line}");
    }
    for line in [
        "TRACE /data/in/a",
        "GET /data/out",
        "GET /data/inside",
        "GET /data/in/../out",
        "GET /data/in/%2e%2e%2fout",
        "GET /other/in/a",
        "GET /",
        "GET /data?prefix=i",
        "GET /data?prefix=in/../",
        "GET /data?prefix=in/&prefix=",
        "GET /data?policy",
        "GET /data?versions",
        "POST /data?delete",
        "DELETE /data",
        "PUT /data/in/a?acl",
        "DELETE /data/in/a?versionId=1",
        "PUT /data/out",
        "PUT /data/in/a /data/out",
        "PUT /data/in/a other/in/b",
        "PUT /data/in/a /data/in/../out",
    ] {
        assert!(ask(s3::admit, true, line).unwrap_err().is_client_error(), "{line}");
    }
    let whole = ask(s3::admit, false, "GET /data/?list-type=2").unwrap();
    assert!(whole.target.query.contains(&("prefix".into(), "in/".into())));
    let versioned = ask(s3::admit, true, "PUT /data/in/a /data/in/b?versionId=1").unwrap();
    assert_eq!(versioned.headers["x-amz-copy-source"], "/data/in/b%3FversionId%3D1");
}

#[test]
fn a_gcs_driver_reaches_only_its_prefix() {
    let ask = |writable, line: &str| {
        ask(gcs::admit, writable, &line.replace('@', "/storage/v1/b/data/o"))
    };
    for line in [
        "GET @?prefix=in/",
        "GET @/in%2Fa",
        "GET /data/in%2Fa?generation=1",
        "POST /upload@?name=in/a",
        "POST @/in%2Fa/rewriteTo/b/data/o/in%2Fb",
    ] {
        assert!(ask(true, line).is_ok(), "{line}");
        assert_eq!(ask(false, line).is_ok(), line.starts_with("GET"), "{line}");
    }
    for line in [
        "GET @?prefix=out/",
        "GET @/out",
        "GET /data/out",
        "GET /storage/v1/b/data",
        "GET /storage/v1/b/other/o/in%2Fa",
        "GET @/in%2Fa/acl",
        "POST /upload@",
        "POST /upload@?name=out",
        "POST /upload@?name=in/a&predefinedAcl=publicRead",
        "POST @/out/rewriteTo/b/data/o/in%2Fb",
        "POST @/in%2Fa/rewriteTo/b/other/o/in%2Fb",
        "PUT /data/in%2Fa",
        "POST /batch/storage/v1",
    ] {
        assert!(ask(true, line).unwrap_err().is_client_error(), "{line}");
    }
    let sources = |name| {
        gcs::admit_sources(
            &confines(true),
            format!(r#"{{"sourceObjects":[{{"name":"{name}"}}]}}"#).as_bytes(),
        )
    };
    assert_eq!((sources("in/a"), sources("out")), (Ok(()), Err(StatusCode::FORBIDDEN)));
}

#[tokio::test]
async fn the_answer_to_a_write_is_read_only_up_to_a_limit() {
    let spaces = |length: usize| receipt(Body::from(vec![b' '; length]));
    assert_eq!(spaces(DOCUMENT_BYTES).await.unwrap().len(), DOCUMENT_BYTES);
    assert!(matches!(spaces(DOCUMENT_BYTES + 1).await, Err(Error::Unsupported(_))));
}
