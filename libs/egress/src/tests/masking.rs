use std::{
    io::{Read, Write},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{
    mesh::v1::Grant,
    policy::v1::{EgressRule, Injection},
};
use berth_rules::Host;
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http::{HeaderMap, HeaderValue};
use proptest::{collection::vec, prelude::*};

use super::{cuts, seeded, split};
use crate::{
    filter::{Filter, narrow_offers},
    head::Fields,
    mask::{Patterns, forms},
    masker::Masker,
    messages::Messages,
    terms::Terms,
};

const SECRET: &str = "sk-7/fQ+x9\"Lm2Zr81vT";

fn patterns(secret: &str) -> Arc<Patterns> {
    Patterns::new(&forms(secret.as_bytes())).into()
}

fn headers(name: &str, value: &'static str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.set(name, HeaderValue::from_static(value));
    headers
}

fn filtered(mut filter: Filter, pieces: &[&[u8]]) -> Vec<u8> {
    let mut output = Vec::new();
    for mut piece in pieces.iter().copied().map(Bytes::copy_from_slice) {
        while !piece.is_empty() {
            output.extend(filter.step(&mut piece).unwrap());
        }
    }
    [output, filter.finish().unwrap().into()].concat()
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_usual_spellings_of_a_secret_are_masked() {
    let patterns = patterns(SECRET);
    let in_base64 = ["", "a", "a:"].map(|front| BASE64_STANDARD.encode(format!("{front}{SECRET}")));
    let escaped = [SECRET, "sk-7%2FfQ%2Bx9%22Lm2Zr81vT", r#"sk-7\/fQ+x9\"Lm2Zr81vT"#];
    for text in in_base64.into_iter().chain(escaped.map(String::from)) {
        let masked = patterns.mask(text.clone().into());
        assert_eq!(masked.len(), text.len());
        assert!(masked.iter().filter(|byte| **byte != b'*').count() <= 6, "{masked:?}");
    }
}

#[test]
fn a_long_secret_is_masked_whole() {
    let secret = String::from_iter((0..700).map(|number| format!("{number},")));
    let text = format!("<{secret}>");
    let pieces = Vec::from_iter(text.as_bytes().chunks(300));
    let masked = filtered(Filter::plain(Some(&patterns(&secret)), None), &pieces);
    assert_eq!(masked, format!("<{}>", "*".repeat(secret.len())).as_bytes());
}

#[test]
fn a_pause_lets_out_all_but_the_beginning_of_a_secret() {
    let mut masker = Masker::new(patterns(SECRET));
    assert_eq!(masker.feed("event\n".into()), "event\n");
    assert_eq!((masker.feed("a task".into()), masker.ease()), ("".into(), "a ta".into()));
    assert_eq!((masker.ease(), masker.due()), ("sk".into(), None));
    assert_eq!(masker.feed(format!("\nis {}", &SECRET[..9]).into()), "\n");
    assert_eq!((masker.ease(), masker.due()), ("is ".into(), None));
    assert_eq!(masker.feed(format!("{}\n", &SECRET[9..]).into()), "*".repeat(SECRET.len()) + "\n");
}

#[test]
fn a_right_guess_is_held_back_no_more_than_a_wrong_one() {
    let sent = |guess: &str| Masker::new(patterns(SECRET)).feed(format!("{guess:>99}").into());
    assert_eq!(sent("sk-7/fQ+x9"), sent("sk-7/fQ+x8"));
}

#[test]
fn codings_that_cannot_be_read_are_not_offered_or_taken() {
    for (offered, kept) in
        [("gzip,deflate", "gzip,deflate"), ("br, gzip;q=0.5", "gzip;q=0.5"), ("*", "identity")]
    {
        let mut request = headers("accept-encoding", offered);
        narrow_offers(&mut request);
        assert_eq!(request["accept-encoding"], kept);
    }
    assert!(Filter::new(Some(&patterns(SECRET)), 200, &headers("content-encoding", "br")).is_err());
    assert!(Filter::new(None, 200, &headers("content-encoding", "br")).is_ok());
}

#[test]
fn an_archive_keeps_its_bytes() {
    let (mut response, archive) = (headers("content-encoding", "gzip"), gzip(&[7; 999]));
    response.set("content-type", HeaderValue::from_static("application/x-tar"));
    let filter = Filter::new(Some(&patterns(SECRET)), 200, &response).unwrap();
    assert_eq!(filtered(filter, &[&archive]), archive);
}

proptest! {
    #![proptest_config(seeded())]

    /// With so few letters, secrets overlap and begin falsely.
    #[test]
    fn a_stream_is_masked_as_if_whole(secret in "[ab]{4,6}", text in "[ab*\n]{0,20}[ab]{0,40}", packets in cuts()) {
        let mut expected = text.clone().into_bytes();
        for at in (0..text.len()).filter(|&at| text[at..].starts_with(&secret)) {
            expected[at..at + secret.len()].fill(b'*');
        }
        let patterns = Arc::new(Patterns::new(&[secret.into()]));
        let filter = Filter::plain(Some(&patterns), None);
        prop_assert_eq!(filtered(filter, &split(text.as_bytes(), &packets)), expected);
    }

    #[test]
    fn a_compressed_stream_is_masked(front in "[a-z]{0,99}", times in 0..600_usize, packets in cuts()) {
        let front = front.repeat(times);
        let patterns = Arc::new(Patterns::new(&[SECRET.into()]));
        let filter = Filter::new(Some(&patterns), 200, &headers("content-encoding", "gzip")).unwrap();
        let output = filtered(filter, &split(&gzip((front.clone() + SECRET).as_bytes()), &packets));
        let mut text = String::new();
        GzDecoder::new(&output[..]).read_to_string(&mut text).unwrap();
        prop_assert_eq!(text, front + &"*".repeat(SECRET.len()));
    }

    #[test]
    fn messages_end_where_their_lengths_say(
        lengths in vec(prop_oneof![0..300_usize, Just(70_000)], 1..4),
        grpc: bool,
        packets in cuts(),
    ) {
        let mut messages = if grpc { Messages::grpc() } else { Messages::websocket() };
        for length in lengths {
            let number = (length as u64).to_be_bytes();
            let header = match length {
                _ if grpc => number[3..].to_vec(),
                ..126 => vec![0x82, length as u8],
                126..65_536 => [&[0x82, 126], &number[6..]].concat(),
                _ => [&[0x82, 127], &number[..]].concat(),
            };
            let message = [header, vec![0; length]].concat();
            let pieces = split(&message, &packets);
            for (position, piece) in pieces.iter().enumerate() {
                prop_assert_eq!(messages.end_with(piece), position + 1 == pieces.len());
            }
        }
    }
}

#[test]
fn a_secret_that_many_rules_name_leaves_room_to_mask_another_once_both_are_revoked() {
    let rule = |id: &str| EgressRule {
        host: "api.test".into(),
        inject: Some(Injection {
            header: format!("x-{id}"),
            value: format!("{{secret:{id}}}"),
            ..Injection::default()
        }),
        ..EgressRule::default()
    };
    let secrets = [("common", "the-common-value"), ("rare", "the-rare-value")];
    let grant = Grant {
        egress: [vec![rule("common"); 100], vec![rule("rare")]].concat(),
        secrets: secrets.into_iter().map(|(id, value)| (id.into(), value.into())).collect(),
        ..Grant::default()
    };
    let revoked = Terms::new(Grant::default(), Some(&Terms::new(grant, None)));
    let patterns = revoked.patterns(&Host::Name("api.test".into())).unwrap();
    for (id, value) in secrets {
        assert!(patterns.is_in(value.as_bytes()), "{id}");
    }
}
