//! The resolver. It answers from the policy alone, so no query carries anything out.

use std::{io, net::Ipv4Addr};

use berth_api::policy::v1::audit_event::Kind;
use berth_rules::Host;
use simple_dns::{
    CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, RCODE, ResourceRecord, TYPE, header_buffer,
    rdata::RData,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UdpSocket,
    time::timeout,
};

use crate::{audit::Entry, sandbox::Sandbox, share::PATIENCE, socket::Socket};

const HEADER_BYTES: usize = 12;
const QUERY_BYTES: usize = 1232;
/// Short, so that a proxy that has restarted soon learns the names behind a wildcard again.
const TTL_SECONDS: u32 = 5;

pub async fn serve_datagrams(sandbox: &Sandbox, door: UdpSocket) {
    let mut query = [0; QUERY_BYTES];
    loop {
        let Ok((length, guest)) = door.recv_from(&mut query).await else { continue };
        if let Some(reply) = reply(&query[..length], |name| look_up(sandbox, name)) {
            door.send_to(&reply, guest).await.ok();
        }
    }
}

pub async fn serve_stream(sandbox: &Sandbox, mut guest: Socket) -> io::Result<()> {
    loop {
        let exchange = async {
            let length = guest.read_u16().await?.into();
            if length > QUERY_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut query = vec![0; length];
            guest.read_exact(&mut query).await?;
            let reply = reply(&query, |name| look_up(sandbox, name));
            let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
            guest.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
        };
        timeout(PATIENCE, exchange).await??;
    }
}

fn look_up(sandbox: &Sandbox, name: &str) -> Option<Ipv4Addr> {
    let (terms, host) = (sandbox.terms(), Host::Name(name.into()));
    if let Err(denial) = terms.egress.lookup(&host) {
        Entry::new(sandbox, Kind::Lookup, &host, 0).refused(&terms.explain(denial));
        return None;
    }
    Some(sandbox.names.answer(name))
}

/// None for what is not a query. A reply always fits in 512 bytes.
pub fn reply(query: &[u8], look_up: impl FnOnce(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    if query.len() < HEADER_BYTES || header_buffer::has_flags(query, PacketFlag::RESPONSE).ok()? {
        return None;
    }
    let mut reply = Packet::new_reply(header_buffer::id(query).ok()?);
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    if header_buffer::has_flags(query, PacketFlag::RECURSION_DESIRED).ok()? {
        reply.set_flags(PacketFlag::RECURSION_DESIRED);
    }
    // With the counts of the other sections at zero, only the question is parsed.
    let mut question = query.to_vec();
    question[6..HEADER_BYTES].fill(0);
    let single = header_buffer::questions(query).ok()? == 1;
    *reply.rcode_mut() = match single.then(|| Packet::parse(&question)) {
        Some(Ok(packet)) if packet.opcode() != OPCODE::StandardQuery => RCODE::NotImplemented,
        Some(Ok(packet)) => {
            let question = packet.questions.into_iter().next()?.into_owned();
            let address = name(question.qname.as_bytes()).and_then(|name| look_up(&name));
            let wanted = matches!(question.qtype, QTYPE::TYPE(TYPE::A) | QTYPE::ANY)
                && matches!(question.qclass, QCLASS::CLASS(CLASS::IN) | QCLASS::ANY);
            reply.answers.extend(address.filter(|_| wanted).map(|address| {
                let data = RData::A(address.into());
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
            }));
            reply.questions.push(question);
            if address.is_some() { RCODE::NoError } else { RCODE::NameError }
        }
        _ => RCODE::FormatError,
    };
    reply.build_bytes_vec_compressed().ok()
}

fn name<'a>(labels: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    let plain = |label: &&str| label.is_ascii() && !label.contains('.');
    let labels = labels.map(|label| str::from_utf8(label).ok().filter(plain));
    match Host::parse(&labels.collect::<Option<Vec<_>>>()?.join("."))? {
        Host::Name(name) => Some(name),
        Host::Address(_) => None,
    }
}
