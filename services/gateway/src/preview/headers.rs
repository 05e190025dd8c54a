//! The application sees a browser at `http://localhost:PORT`, and the browser sees the preview's own
//! origin. So the token stays outside, and checks of `Host` and `Origin` need no settings.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri, Version,
    header::{
        AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, HOST, LOCATION, ORIGIN, REFERER,
        REFERRER_POLICY, SET_COOKIE, TRANSFER_ENCODING, UPGRADE,
    },
    request, response,
    uri::Authority,
};

/// The most that the head of a request or a response may have.
pub const HEAD_BYTES: usize = 64 << 10;

#[rustfmt::skip]
const FOR_ONE_HOP: [&str; 13] = [
    "alt-svc", "connection", "expect", "forwarded", "keep-alive", "proxy-authenticate",
    "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
    "http2-settings",
];
const NOT_PASSED_PREFIXES: [&str; 2] = ["x-berth-", "x-forwarded-"];
const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];

/// The host and port that a visitor asked for, in lower case.
pub struct Address(String);

impl Address {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let authority = match request.uri().authority() {
            Some(authority) => authority.clone(),
            None => Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok()?,
        };
        let address = Self(authority.as_str().to_ascii_lowercase());
        let token = address.token();
        let plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric());
        (plain && !address.0.contains('@')).then_some(address)
    }

    pub fn token(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().0
    }

    fn is_in(&self, value: &HeaderValue) -> bool {
        let token = self.token().as_bytes();
        value.as_bytes().windows(token.len()).any(|part| part.eq_ignore_ascii_case(token))
    }
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn inward(head: &mut request::Parts, address: &Address, port: u32, websocket: bool) {
    head.version = Version::HTTP_11;
    head.uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    let (headers, inside) = (&mut head.headers, format!("localhost:{port}"));
    drop_own(headers, websocket);
    if !websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    for name in [ORIGIN, REFERER] {
        let own = |authority: &str| authority == address.0;
        move_url(headers, name, own, &format!("http://{inside}"));
    }
    // HTTP/2 sends each cookie by itself.
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
    if cookies.len() > 1 {
        headers.insert(COOKIE, value(cookies.join(&b"; "[..])));
    }
    // Only the first is looked at for a token of Berth's.
    if let Some(first) = headers.remove(AUTHORIZATION) {
        headers.insert(AUTHORIZATION, first);
    }
    // Without one, another site's request would look like a program's and pass the usual checks.
    if headers.get_all(ORIGIN).iter().any(|origin| address.is_in(origin)) {
        headers.insert(ORIGIN, HeaderValue::from_static("null"));
    }
    // A cookie has only what the application's own page put there.
    remove_if(headers, |name, value| name != COOKIE && address.is_in(value));
    headers.insert(HOST, value(inside));
}

pub fn outward(head: &mut response::Parts, address: &Address, port: u32, websocket: bool) {
    head.version = Version::HTTP_11;
    let headers = &mut head.headers;
    drop_own(headers, websocket);
    let inside = |authority: &str| {
        let (host, named) = authority.rsplit_once(':').unwrap_or_default();
        (LOOPBACK.contains(&host) && named == port.to_string())
            || (LOOPBACK.contains(&authority) && port == 80)
    };
    // With no scheme, since TLS may end in front of the gateway.
    move_url(headers, LOCATION, inside, &format!("//{}", address.0));
    let cookies = Vec::from_iter(headers.get_all(SET_COOKIE).iter().map(for_one_host));
    headers.remove(SET_COOKIE);
    headers.extend(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie)));
    // Or every site that the page links to would learn its address.
    if headers.get_all(REFERRER_POLICY).iter().ne(["no-referrer"]) {
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    }
}

/// Removes what is about one connection, and what only Berth or a proxy in front of it may say.
fn drop_own(headers: &mut HeaderMap, websocket: bool) {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named = lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok());
    let mut named: Vec<HeaderName> = named.collect();
    named.extend(headers.contains_key(TRANSFER_ENCODING).then_some(CONTENT_LENGTH));
    named.iter().for_each(|name| _ = headers.remove(name));
    remove_if(headers, |name, _| {
        FOR_ONE_HOP.contains(&name.as_str())
            || NOT_PASSED_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
    });
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn remove_if(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let found = headers.iter().filter(|(name, value)| unwanted(name, value));
    for name in Vec::from_iter(found.map(|(name, _)| name.clone())) {
        headers.remove(name);
    }
}

/// Gives the URL in a header another beginning, if `from` picks out its host and port.
fn move_url(headers: &mut HeaderMap, name: HeaderName, from: impl Fn(&str) -> bool, to: &str) {
    let Some(url) = headers.get(&name).and_then(|url| url.to_str().ok()) else { return };
    let Some(("http:" | "https:" | "", rest)) = url.split_once("//") else { return };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if from(&authority.to_ascii_lowercase()) {
        let moved = value(format!("{to}{path}"));
        headers.insert(name, moved);
    }
}

/// A cookie with no `Domain`, which would send it to other previews or have it refused.
fn for_one_host(cookie: &HeaderValue) -> HeaderValue {
    let is_domain = |attribute: &[u8]| {
        let name = attribute.split(|&byte| byte == b'=').next().unwrap_or_default();
        name.trim_ascii().eq_ignore_ascii_case(b"domain")
    };
    let parts = cookie.as_bytes().split(|&byte| byte == b';').enumerate();
    let kept = parts.filter(|&(place, part)| place == 0 || !is_domain(part)).map(|(_, part)| part);
    value(Vec::from_iter(kept).join(&b';'))
}

fn value(bytes: impl Into<Vec<u8>>) -> HeaderValue {
    HeaderValue::try_from(bytes.into()).expect("it is made of parts of headers")
}

#[cfg(test)]
mod tests {
    use http::Response;

    use super::*;

    fn address() -> Address {
        Address("70c3e2.p.test:81".into())
    }

    fn map(lines: &[&str]) -> HeaderMap {
        let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
        pairs.map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
    }

    #[test]
    fn the_token_is_the_first_label_in_any_case() {
        let token = |host: &str| {
            let request = Request::get("/").header(HOST, value(host)).body(()).unwrap();
            Address::of(&request).map(|address| address.token().to_owned())
        };
        assert_eq!(token("70C3e2.P.test:81").as_deref(), Some("70c3e2"));
        for wrong in ["", "localhost:81", ".p.test", "[::1]:81", "a.b@c.test", "a b.test", "é.test"]
        {
            assert_eq!(token(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_request_loses_the_token_and_what_was_for_the_gateway() {
        let (mut head, ()) =
            Request::get("https://70c3e2.p.test:81/a?b").body(()).unwrap().into_parts();
        head.headers = map(&[
            "origin: https://70C3E2.p.test:81",
            "referer: https://70c3e2.p.test:81/from?x",
            "alt-used: 70c3e2.p.test",
            "x-forwarded-proto: https",
            "x-berth-caller: admin",
            "connection: x-private, Upgrade",
            "upgrade: h2c",
            "x-private: 1",
            "transfer-encoding: chunked",
            "content-length: 3",
            "authorization: Basic YTpi",
            "authorization: Bearer berth_second",
            "cookie: a=1",
            "cookie: b=2",
        ]);
        inward(&mut head, &address(), 3000, false);
        let expected = map(&[
            "host: localhost:3000",
            "origin: http://localhost:3000",
            "referer: http://localhost:3000/from?x",
            "connection: close",
            "authorization: Basic YTpi",
            "cookie: a=1; b=2",
        ]);
        assert_eq!((head.uri.to_string(), head.headers), ("/a?b".into(), expected));
    }

    #[test]
    fn another_sites_origin_never_passes_for_the_previews_own_or_for_none() {
        for (sent, seen) in [
            ("https://other.test", "https://other.test"),
            ("https://70c3e2.p.test:81.other.test", "null"),
            ("https://70c3e2.other.test", "null"),
        ] {
            let (mut head, ()) =
                Request::get("/").header(ORIGIN, sent).body(()).unwrap().into_parts();
            inward(&mut head, &address(), 3000, true);
            assert_eq!(head.headers[ORIGIN], seen);
        }
    }

    #[test]
    fn a_response_is_moved_to_the_previews_origin() {
        for (name, sent, seen) in [
            ("location", "http://localhost:3000//a?b", Some("//70c3e2.p.test:81//a?b")),
            ("location", "http://[::1]:3000", Some("//70c3e2.p.test:81")),
            ("location", "http://localhost:30001/", Some("http://localhost:30001/")),
            ("location", "/a//localhost:3000", Some("/a//localhost:3000")),
            ("set-cookie", "domain=1; DOMAIN = p.test;Path=/", Some("domain=1;Path=/")),
            ("referrer-policy", "unsafe-url", Some("same-origin")),
            ("referrer-policy", "no-referrer", Some("no-referrer")),
            ("x-berth-reason", "NOT_FOUND", None),
        ] {
            let (mut head, ()) =
                Response::builder().header(name, sent).body(()).unwrap().into_parts();
            outward(&mut head, &address(), 3000, false);
            assert_eq!(head.headers.get(name).map(|value| value.to_str().unwrap()), seen, "{sent}");
        }
    }
}
