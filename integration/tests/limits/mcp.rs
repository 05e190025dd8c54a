//! What `berth mcp` takes, and how long it lets a command run.

use std::process::Stdio;

use berth_api::limits::MIB;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{
    Capped,
    times::{MINUTE, lasts},
};
use crate::harness::{Tenant, in_time};

/// A client of the server for `box`, with one request at a time.
struct Agent {
    server: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Agent {
    async fn start(tenant: &Tenant) -> Self {
        let mut berth = tenant.berth();
        berth.args(["mcp", "box"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = berth.spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut agent = Self { server, answers };
        let client = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        in_time("it answers", agent.ask(request("initialize", hello))).await;
        agent.say(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).await;
        agent
    }

    async fn say(&mut self, line: String) {
        self.server.stdin.as_mut().unwrap().write_all((line + "\n").as_bytes()).await.unwrap();
    }

    async fn ask(&mut self, line: String) -> Value {
        self.say(line).await;
        serde_json::from_str(&self.answers.next_line().await.unwrap().unwrap()).unwrap()
    }

    async fn call(&mut self, name: &str, arguments: Value) -> Value {
        let call = request("tools/call", json!({ "name": name, "arguments": arguments }));
        self.ask(call).await["result"].take()
    }
}

fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": rand::random::<u32>(), "method": method, "params": params })
        .to_string()
}

#[tokio::test]
#[ignore = "slow: it moves about 100 MiB"]
async fn an_image_ends_at_3_mib_and_an_edit_and_a_request_at_16() {
    let tenant = Capped::with_box().await;
    let mut agent = Agent::start(&tenant).await;
    for (tool, arguments, most) in [
        ("read_file", json!({ "path": "file.png" }), 3 * MIB),
        ("edit_file", json!({ "path": "file.png", "old": "a", "new": "b" }), 16 * MIB),
    ] {
        for size in [most, most + 1] {
            tenant.sh("box", &format!("echo a > file.png; truncate -s {size} file.png")).await;
            let result = in_time(tool, agent.call(tool, arguments.clone())).await;
            let expected =
                if size > most { json!([true, "LIMIT_EXCEEDED"]) } else { json!([false, null]) };
            assert_eq!(json!([result["isError"], result["structuredContent"]["reason"]]), expected);
        }
    }

    for (bytes, part) in [(16 << 20, "result"), ((16 << 20) + 1, "error")] {
        // The line's end counts.
        let ping = request("ping", json!({}));
        let padding = " ".repeat(bytes - ping.len() - 1);
        let answer = in_time("an answer", agent.ask(ping + &padding)).await;
        assert!(answer[part].is_object(), "{answer}");
    }
}

#[tokio::test]
#[ignore = "slow: it waits for two minutes"]
async fn a_command_gets_two_minutes_unless_it_is_in_the_background() {
    let tenant = Capped::with_box().await;
    let mut agent = Agent::start(&tenant).await;
    agent.call("exec", json!({ "command": "sleep 99999", "background": true })).await;
    let foreground = async {
        let result = agent.call("exec", json!({ "command": "sleep 100000" })).await;
        assert!(result.to_string().contains("its timeout passed"), "{result}");
    };
    lasts("a tool's command", 2 * MINUTE, foreground).await;
    tenant.sh("box", "ps -o args | grep -x 'sleep 99999'").await;
}
