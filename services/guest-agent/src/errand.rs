//! The sandbox's own `berth` command, which is this program under that name. It hands its arguments to
//! process 1, the host takes them from there, and the answer comes back the same way.
//!
//! No socket of the command's leads to the host, so memory can be saved while it waits. An errand is
//! offered until it is answered, also to the host of a later run.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::{ffi::OsStringExt, fs::symlink, net},
    },
    path::Path,
};

use berth_api::guest::v1::{AnswerErrandRequest as Answer, Errand};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{oneshot, watch},
    task::JoinSet,
};

use crate::source::{Receiver, Socket};

const SOCKET: &str = "berth-errands";
const PROGRAM: &str = "/run/berth/bin/berth";
const ON_PATH: &str = "/usr/local/bin";
const ERRAND_BYTES: u32 = 64 << 10;
/// More wait to be accepted.
const WAITING: usize = 16;

type Waiting = watch::Sender<Vec<(Errand, oneshot::Sender<Answer>)>>;

pub fn is_command() -> bool {
    env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("berth"))
}

/// Returns the exit code.
pub fn command() -> i32 {
    ask().unwrap_or_else(|error| {
        eprintln!("berth: {error}");
        1
    })
}

fn ask() -> io::Result<i32> {
    let mut random = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let arguments = env::args_os().skip(1).map(|word| word.into_vec().into()).collect();
    let errand = Errand { id: format!("{:032x}", u128::from_ne_bytes(random)), arguments };
    let length = u32::try_from(errand.encoded_len()).ok().filter(|&length| length <= ERRAND_BYTES);
    let length = length.ok_or_else(|| io::Error::other("the arguments are over 64 KiB"))?;

    let mut agent = net::UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(SOCKET)?)?;
    agent.write_all(&[&length.to_be_bytes()[..], &errand.encode_to_vec()].concat())?;
    let mut answer = Vec::new();
    agent.read_to_end(&mut answer)?;
    let answer = Answer::decode(&*answer)?;
    if answer.id != errand.id {
        return Err(io::Error::other("process 1 gave no answer"));
    }
    io::stdout().write_all(&answer.stdout)?;
    io::stderr().write_all(&answer.stderr)?;
    Ok(answer.code.cast_signed())
}

/// Puts the command where most images look for programs, unless the image has one of that name.
pub fn install() -> io::Result<()> {
    let link = Path::new(ON_PATH).join("berth");
    symlink(PROGRAM, &link).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            fs::create_dir_all(ON_PATH).and_then(|()| symlink(PROGRAM, link))
        }
        _ => Err(error),
    })
}

pub struct Errands(Waiting);

impl Errands {
    pub fn listen() -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SOCKET)?)?;
        listener.set_nonblocking(true)?;
        let (listener, waiting) = (Receiver::new(listener.into())?, Waiting::default());
        let errands = Self(waiting.clone());
        tokio::spawn(async move {
            let mut commands = JoinSet::new();
            loop {
                tokio::select! {
                    Ok(command) = listener.accept(), if commands.len() < WAITING => {
                        commands.spawn(serve(command, waiting.clone()));
                    }
                    Some(_) = commands.join_next() => {
                        waiting.send_modify(|all| all.retain(|(_, reply)| !reply.is_closed()));
                    }
                    else => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
                }
            }
        });
        Ok(errands)
    }

    pub async fn oldest(&self) -> Errand {
        let mut waiting = self.0.subscribe();
        let all = waiting.wait_for(|all| !all.is_empty()).await.expect("`self` is a sender");
        all[0].0.clone()
    }

    pub fn answer(&self, answer: Answer) {
        self.0.send_modify(|all| {
            if let Some((_, reply)) =
                all.extract_if(.., |(errand, _)| errand.id == answer.id).next()
            {
                reply.send(answer.clone()).ok();
            }
        });
    }
}

async fn serve(command: OwnedFd, waiting: Waiting) -> io::Result<()> {
    let mut command = Socket::new(command.into())?;
    let mut errand = vec![0; command.read_u32().await?.min(ERRAND_BYTES) as usize];
    command.read_exact(&mut errand).await?;
    let (errand, (reply, answer)) = (Errand::decode(&*errand)?, oneshot::channel());
    waiting.send_modify(|all| all.push((errand, reply)));
    tokio::select! {
        Ok(answer) = answer => command.write_all(&answer.encode_to_vec()).await,
        // It says nothing more, so it has gone.
        _ = command.read_u8() => Ok(()),
    }
}
