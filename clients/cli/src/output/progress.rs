//! A progress bar, drawn only where standard error is a terminal.

use indicatif::{ProgressBar, ProgressStyle};

use super::text::escape;

const BAR: &str = "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const COUNTER: &str = "{spinner} {bytes}, {bytes_per_sec}";

/// Clears its line when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// `total` is awaited only if the bar can be seen, since it may walk a whole tree.
    pub async fn start(total: impl Future<Output = Option<u64>>) -> Self {
        let bar = ProgressBar::no_length();
        if !bar.is_hidden() {
            let total = total.await.inspect(|&total| bar.set_length(total));
            let style = ProgressStyle::with_template(if total.is_some() { BAR } else { COUNTER });
            bar.set_style(style.expect("both templates are valid"));
        }
        Self(bar)
    }

    /// A line of words, for work whose size is not known.
    pub fn status() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}");
        Self(ProgressBar::no_length().with_style(style.expect("the template is valid")))
    }

    pub fn say(&self, status: String) {
        self.0.set_message(escape(status));
        self.0.tick();
    }

    /// Lets `print` write to the terminal without tearing the line.
    pub fn above(&self, print: impl FnOnce()) {
        self.0.suspend(print);
    }

    /// Takes the bytes done so far. A tar's headers would otherwise carry it past the total.
    pub fn reporter(&self) -> impl Fn(u64) + Send + Sync + use<> {
        let (bar, total) = (self.0.clone(), self.0.length().unwrap_or(u64::MAX));
        move |done| bar.set_position(done.min(total))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
