//! Callers spawn these futures. The check is that this compiles: closures around tonic's streams
//! lose `Send` easily.

use std::path::Path;

use berth_client::{Client, Labels, Result, Source, command};

async fn every_kind_of_call(client: Client) -> Result<()> {
    let files = client.files("box");
    client.import_image("base", Source::bytes(""), Labels::new()).await?;
    client.fork_sandbox("box", "child", 0, Labels::new()).await?;
    client.export("box").await.map(drop)?;
    client.run("box", command(["true"])).await?;
    client.process("box", "1").attach(None).await?.input().feed(Source::bytes("")).await?;
    files.write("a", Source::bytes(""), None).await?;
    files.write_tree("a", Source::bytes("")).await?;
    files.read_to_vec("a").await?;
    files.download_file("a", Path::new("a"), 0o644, drop).await?;
    files.download_tree("a", Path::new("a"), drop).await.map(drop)
}

const _: fn(Client) = |client| drop(tokio::spawn(every_kind_of_call(client)));
