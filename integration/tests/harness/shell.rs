//! A process with a memory that a test can write and read.

use berth_client::{Client, Command, Event, Labels, command};
use futures::TryStreamExt;

use super::{in_time, labels};

/// Ends each answer.
const END: &str = "\u{4}";

/// A detached shell that reads its script from its input. It keeps nothing awake.
#[derive(Clone, Debug)]
pub struct Shell {
    client: Client,
    sandbox: String,
    pub id: String,
}

impl Shell {
    /// Starts a shell, which runs `script` first.
    pub async fn start(client: &Client, sandbox: &str, script: &str) -> Self {
        let sh =
            Command { stdin: true, keep_awake: Some(false), labels: label(), ..command(["sh"]) };
        let id = client.start_process(sandbox, sh).await.unwrap().id;
        let shell = Self { client: client.clone(), sandbox: sandbox.into(), id };
        assert_eq!(shell.ask(script).await, "", "{script}");
        shell
    }

    /// The oldest such shell in a running sandbox.
    pub async fn find(client: &Client, sandbox: &str) -> Option<Self> {
        let found = client.list_processes(sandbox, label()).try_next().await.unwrap()?;
        Some(Self { client: client.clone(), sandbox: sandbox.into(), id: found.id })
    }

    /// The same process in another sandbox, which has a copy of it.
    pub fn of(&self, sandbox: &str) -> Self {
        Self { sandbox: sandbox.into(), ..self.clone() }
    }

    /// The same process, reached by another client.
    pub fn through(&self, client: &Client) -> Self {
        Self { client: client.clone(), ..self.clone() }
    }

    /// Runs a script, and returns all that it wrote without the last newline. Wakes the sandbox.
    pub async fn ask(&self, script: &str) -> String {
        let exchange = async {
            let process = self.client.process(&self.sandbox, &self.id);
            let mut execution = process.attach(None).await.unwrap();
            let earlier = execution.process().output_end - execution.process().output_start;
            execution.input().write(format!("{script}\nprintf '{END}'\n")).await.unwrap();
            let mut seen = Vec::new();
            while seen.len() <= earlier as usize || !seen.ends_with(END.as_bytes()) {
                match execution.try_next().await.unwrap() {
                    Some(Event::Output(output)) => seen.extend(output.data),
                    other => panic!("{other:?} came after {:?}", String::from_utf8_lossy(&seen)),
                }
            }
            let answer = String::from_utf8_lossy(&seen[earlier as usize..]);
            answer.trim_end_matches(END).trim_end_matches('\n').to_owned()
        };
        in_time(&format!("the shell in {} answers {script:?}", self.sandbox), exchange).await
    }

    /// Its variable `value`.
    pub async fn value(&self) -> String {
        self.ask("echo $value").await
    }
}

fn label() -> Labels {
    labels(&[("role", "shell")])
}
