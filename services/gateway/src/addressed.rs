//! Reads which sandbox a call is for, from the first field of its first message.

use berth_api::{Fault, Reason, limits, name::Kind};
use berth_service::Tenant;
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use prost::Message;
use tonic::body::Body;

use crate::tape::Tape;

/// A gRPC message comes after a flag for compression and its length.
const PREFIX_BYTES: usize = 5;

/// What every request to a sandbox begins with, and those of GetSandbox and WaitSandbox.
#[derive(Message)]
struct Addressed {
    #[prost(string, tag = "1")]
    sandbox: String,
}

/// Returns the sandbox's id, and the whole body.
pub async fn sandbox_in(tenant: &Tenant, mut body: Body) -> Result<(String, Tape), Fault> {
    let (name, read) = first_message(&mut body).await?;
    Ok((tenant.id_in("sandbox", &name, Kind::Sandbox)?.into(), Tape::new(read, body)))
}

/// Reads until the first message is whole. Returns the sandbox that it names, and all that was read.
async fn first_message(body: &mut Body) -> Result<(String, Bytes), Fault> {
    let mut read = BytesMut::new();
    loop {
        if let Some((mut prefix, rest)) = read.split_at_checked(PREFIX_BYTES) {
            let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
            if compressed {
                return Err(Fault::invalid("grpc-encoding", "messages must not be compressed"));
            }
            if length > limits::MESSAGE_BYTES {
                let problem = format!("a message may have {} bytes", limits::MESSAGE_BYTES);
                return Err(Reason::LimitExceeded.because(problem));
            }
            if let Some(message) = rest.get(..length) {
                let first =
                    Addressed::decode(message).map_err(|error| Fault::invalid("sandbox", error))?;
                return Ok((first.sandbox, read.freeze()));
            }
        }
        let frame =
            body.frame().await.ok_or_else(|| Fault::invalid("sandbox", "no message named it"))?;
        read.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
}
