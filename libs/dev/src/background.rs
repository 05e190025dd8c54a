//! Threads for the stand-in servers of tests and benchmarks, which block their own.

use std::{io, ops::Deref};

use tokio::runtime::{Builder, Runtime};

/// A runtime that, unlike Tokio's, may be dropped inside another. Its tasks end with it.
pub struct Background(Option<Runtime>);

impl Background {
    pub fn with_one_thread() -> io::Result<Self> {
        Self::build(Builder::new_multi_thread().worker_threads(1))
    }

    pub fn with_every_core() -> io::Result<Self> {
        Self::build(&mut Builder::new_multi_thread())
    }

    fn build(builder: &mut Builder) -> io::Result<Self> {
        Ok(Self(Some(builder.enable_all().build()?)))
    }
}

impl Deref for Background {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
