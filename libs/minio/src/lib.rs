//! A private S3 server for tests and benchmarks: MinIO on loopback, with one bucket.
//!
//! It dials nothing, and it ends with its [`Minio`] or with this process, however that ends.

mod objects;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use berth_sys::port::Port;

pub use self::objects::Objects;

pub const BUCKET: &str = "berth";
pub const ACCESS_KEY: &str = "berth";
pub const REGION: &str = "us-east-1";

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Minio {
    directory: PathBuf,
    port: Port,
    secret: String,
    server: Option<Server>,
}

struct Server {
    child: Child,
    /// Keeps the thread that started the child, whose end would kill it.
    _parent: mpsc::Sender<()>,
}

impl Minio {
    /// Starts `minio` from `PATH` with its data and log under `directory`, and waits until it serves.
    pub fn start(directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = std::path::absolute(directory)?;
        let secret = format!("{:032x}", random()?);
        let mut minio = Self { directory, port: Port::any()?, secret, server: None };
        fs::create_dir_all(minio.drive().join(BUCKET))?;
        minio.start_again()?;
        Ok(minio)
    }

    /// All that Berth needs to use the bucket, so that the AWS SDK looks nowhere else.
    pub fn variables(&self) -> Vec<(String, String)> {
        [
            ("BERTH_OBJECT_STORE", &*format!("s3://{BUCKET}")),
            ("BERTH_OBJECT_STORE_ENDPOINT", &self.endpoint()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", &self.secret),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_REGION", REGION),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
    }

    /// `http://127.0.0.1:PORT`
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.port.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Where it keeps each bucket, as a directory in a layout of its own.
    pub fn drive(&self) -> PathBuf {
        self.directory.join("data")
    }

    pub fn secret_key(&self) -> &str {
        &self.secret
    }

    /// As a data mount's secret has it.
    pub fn credential(&self) -> String {
        format!("{ACCESS_KEY}:{}", self.secret)
    }

    /// Starts it again with another secret key. The old one is refused from then on.
    pub fn change_key(&mut self) -> io::Result<()> {
        self.secret = format!("{:032x}", random()?);
        self.start_again()
    }

    /// Panics while the server is stopped.
    pub fn pid(&self) -> u32 {
        self.server.as_ref().expect("MinIO is stopped").child.id()
    }

    /// Kills the server, and keeps its data.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Serves the same data at the same endpoint.
    pub fn start_again(&mut self) -> io::Result<()> {
        self.stop();
        let log = self.directory.join("minio.log");
        let mut server = Server::spawn(self.command(File::create(&log)?)?)?;
        let start = Instant::now();
        while !self.is_ready().unwrap_or(false) {
            if server.child.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                let log = fs::read_to_string(log)?;
                return Err(io::Error::other(format!(
                    "minio, which `make setup` installs, did not start: {log}"
                )));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        self.server = Some(server);
        Ok(())
    }

    fn command(&self, log: File) -> io::Result<Command> {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "--", "minio", "server", "--quiet", "--address"]);
        command.arg(self.port.address.to_string()).arg(self.drive());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.directory).envs([
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", &self.secret),
            ("MINIO_UPDATE", "off"),
            ("MINIO_CALLHOME_ENABLE", "off"),
            ("MINIO_BROWSER", "off"),
            // Lets the drive be on the root file system.
            ("MINIO_CI_CD", "on"),
        ]);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    fn is_ready(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect(self.port.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        let request =
            format!("GET /minio/health/cluster HTTP/1.0\r\nHost: {}\r\n\r\n", self.port.address);
        stream.write_all(request.as_bytes())?;
        let mut status = [0; 12];
        stream.read_exact(&mut status)?;
        Ok(status.ends_with(b" 200"))
    }
}

impl Server {
    fn spawn(mut command: Command) -> io::Result<Self> {
        let (parent, released) = mpsc::channel();
        let (started, child) = mpsc::channel();
        std::thread::spawn(move || {
            started.send(command.spawn()).ok();
            released.recv().ok();
        });
        Ok(Self { child: child.recv().map_err(io::Error::other)??, _parent: parent })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(u128::from_le_bytes(bytes))
}
