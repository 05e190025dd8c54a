//! A TCP proxy that spoils connections, in the order of a script.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, sink},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// Answers with a status and a body, and the server hears nothing.
    Answer(u16, String),
    /// Closes at once.
    Cut,
    /// Never answers.
    Silence,
    /// Closes when the server begins to answer.
    LoseAnswer,
    /// Closes after so many bytes of the answer.
    CutAfter(u64),
    /// Sends so many bytes of the answer, and no more.
    StallAfter(u64),
    /// Adds a line to the first answer's headers.
    AddHeader(&'static str),
}

pub struct Proxy {
    pub address: SocketAddr,
    script: Arc<Mutex<VecDeque<Fault>>>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// Connections after the script's end are left alone.
    pub async fn start(server: SocketAddr, script: Vec<Fault>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, script) =
            (listener.local_addr().unwrap(), Arc::new(Mutex::new(VecDeque::from(script))));
        let (mut task, faults) = (JoinSet::new(), script.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let fault = faults.lock().unwrap().pop_front().unwrap_or(Fault::None);
                connections.spawn(serve(client, server, fault));
            }
        });
        Self { address, script, _task: task }
    }

    pub fn faults_left(&self) -> usize {
        self.script.lock().unwrap().len()
    }
}

async fn serve(mut client: TcpStream, server: SocketAddr, fault: Fault) -> io::Result<()> {
    match &fault {
        Fault::Cut => return Ok(()),
        Fault::Silence => return copy(&mut client, &mut sink()).await.map(drop),
        Fault::Answer(status, body) => {
            client.read_u8().await?;
            let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
            let answer = format!("HTTP/1.1 {status} Fault\r\n{headers}\r\n\r\n{body}");
            client.write_all(answer.as_bytes()).await?;
            return copy(&mut client, &mut sink()).await.map(drop);
        }
        _ => {}
    }
    let mut server = TcpStream::connect(server).await?;
    let ((mut requests, mut to_client), (answers, mut to_server)) =
        (client.split(), server.split());
    let mut answers = BufReader::new(answers);
    let answer = async {
        match fault {
            Fault::LoseAnswer => answers.read_u8().await.map(u64::from),
            Fault::CutAfter(bytes) => copy(&mut answers.take(bytes), &mut to_client).await,
            Fault::StallAfter(bytes) => {
                copy(&mut answers.take(bytes), &mut to_client).await?;
                std::future::pending().await
            }
            Fault::AddHeader(header) => {
                let mut status = String::new();
                answers.read_line(&mut status).await?;
                to_client.write_all(format!("{status}{header}\r\n").as_bytes()).await?;
                copy(&mut answers, &mut to_client).await
            }
            _ => copy(&mut answers, &mut to_client).await,
        }
    };
    tokio::select! {
        sent = copy(&mut requests, &mut to_server) => sent.map(drop),
        sent = answer => sent.map(drop),
    }
}
