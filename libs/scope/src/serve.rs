//! The filter's process. Its standard input is the FUSE device, and its standard output is the socket
//! that orders come to.

use std::{
    convert::Infallible,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    panic,
    path::Path,
    process::exit,
    sync::Arc,
    thread,
    time::Duration,
};

use berth_rules::Scope;
use berth_sys::socket::{receive_message, send_message};
use fuser::{Config, Notifier, Session, SessionACL};
use rustix::{
    fs::Mode,
    process::{self, Resource, Rlimit},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

use crate::{
    fuse::Fuse,
    tree::Tree,
    view::View,
    wire::{Answer, Order, Request},
};

const THREADS: usize = 4;
/// One for a slow order, and one for the quick ones meanwhile.
const LISTENERS: usize = 2;
/// How long the last denials are kept for collection once the mount is gone.
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

/// Becomes the filter of `tree`. The process must have no other thread yet.
pub fn serve(tree: &Path) -> io::Result<Infallible> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        exit(1)
    }));
    let device = io::stdin().as_fd().try_clone_to_owned()?;
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    let view = Arc::new(View::new(Tree::new(confine(tree)?)?));

    let mut config = Config::default();
    config.n_threads = Some(THREADS);
    let session = Session::from_fd(Fuse(view.clone()), device, SessionACL::All, config)?;
    for _ in 0..LISTENERS {
        let (listener, view, kernel) = (listener.try_clone()?, view.clone(), session.notifier());
        thread::Builder::new().spawn(move || {
            for stream in listener.incoming() {
                if stream.and_then(|stream| answer(&stream, &view, &kernel)).is_err() {
                    thread::sleep(ACCEPT_AGAIN);
                }
            }
        })?;
    }
    session.run()?;
    if !view.denials.is_empty() {
        thread::sleep(LINGER);
    }
    exit(0)
}

/// Makes `tree` all that this process can name, and keeps only the powers over its files. Returns it.
fn confine(tree: &Path) -> io::Result<OwnedFd> {
    // A mount of its own has no other below it, and does not keep the pool's from being removed.
    let root = berth_sys::mount::detached(tree)?;
    process::fchdir(&root)?;
    process::chroot(".")?;
    process::umask(Mode::empty());
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let kept = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID;
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    set_no_new_privs(true)?;
    Ok(root)
}

fn answer(stream: &UnixStream, view: &View, kernel: &Notifier) -> io::Result<()> {
    let mut answer = Answer { given: true, ..Answer::default() };
    let done = match receive_message::<Request>(stream, u64::MAX)?.order {
        Some(Order::Enforce(scope)) => Scope::compile_at_most(&scope, usize::MAX)
            .map_err(io::Error::other)
            .and_then(|scope| view.enforce(scope, kernel))
            .map(|stale| answer.set_stale(stale)),
        Some(Order::Reopening(on)) => view.allow_reopening(on, kernel),
        Some(Order::Flush(())) => view.flush(kernel),
        Some(Order::TakeDenials(())) => {
            answer.denials = view.denials.take();
            Ok(())
        }
        Some(Order::Stop(())) => exit(0),
        None => Err(io::Error::other("it is of an earlier release, and does not know the order")),
    };
    answer.failure = done.err().map(|error| error.to_string());
    send_message(stream, &answer)
}
