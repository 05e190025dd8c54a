//! How much `data` one message of a stream has. More than 1 MiB is not refused as such: `calls` has
//! the limit of a whole message.

use berth_api::{
    common::v1::Chunk,
    file::v1::{ReadFileRequest, ReadTreeRequest, WriteFileRequest, WriteTreeRequest},
    process::v1::WriteInputRequest,
    snapshot::v1::ImportImageRequest,
    volume::v1::ExportVolumeRequest,
};
use berth_client::{Command, command};
use futures::{TryStreamExt, stream};
use tonic::{Response, Status, Streaming};

use super::Capped;
use crate::{exec::MIB, harness::eventually, images::fixture::Tar};

async fn is_in_pieces(answer: Result<Response<Streaming<Chunk>>, Status>) {
    let sizes = answer.unwrap().into_inner().map_ok(|chunk| chunk.data.len());
    let sizes: Vec<_> = sizes.try_collect().await.unwrap();
    assert!(sizes.iter().sum::<usize>() > MIB, "{sizes:?}");
    assert!(sizes.iter().all(|&size| size <= MIB), "{sizes:?}");
}

#[tokio::test]
#[ignore = "slow: it makes seven transfers"]
async fn each_stream_takes_pieces_of_1_mib_and_gives_none_that_is_larger() {
    let tenant = Capped::with_box().await;
    let sandbox = || "box".to_owned();
    let tar = Tar::new().file("file", vec![b'x'; MIB]).finish();
    let pieces = [(tar.slice(..MIB), false), (tar.slice(MIB..), true)];

    let requests = pieces.clone().map(|(data, finish)| {
        let path = "whole".into();
        WriteFileRequest { sandbox: sandbox(), path, data, finish, ..Default::default() }
    });
    tenant.raw().files().write_file(stream::iter(requests)).await.unwrap();
    let requests = pieces.clone().map(|(data, finish)| {
        let path = "/workspace".into();
        WriteTreeRequest { sandbox: sandbox(), path, data, finish }
    });
    tenant.raw().files().write_tree(stream::iter(requests)).await.unwrap();
    let requests = pieces.clone().map(|(data, finish)| {
        let image_id = "pieces".into();
        ImportImageRequest { image_id, data, finish, ..Default::default() }
    });
    tenant.raw().images().import_image(stream::iter(requests)).await.unwrap();
    let reader = Command { stdin: true, ..command(["sh", "-c", "cat > input"]) };
    let id = tenant.start_process("box", reader).await.unwrap().id;
    let requests = pieces.map(|(data, close)| {
        let process_id = id.clone();
        WriteInputRequest { sandbox: sandbox(), process_id, data, close, offset: None }
    });
    tenant.raw().processes().write_input(stream::iter(requests)).await.unwrap();
    let sizes = format!("{0}\n{MIB}\n{0}", tar.len());
    let arrived = async || tenant.sh("box", "stat -c %s whole file input; true").await == sizes;
    eventually("all has arrived", arrived).await;

    let file = ReadFileRequest { sandbox: sandbox(), path: "whole".into(), ..Default::default() };
    is_in_pieces(tenant.raw().files().read_file(file).await).await;
    let tree = ReadTreeRequest { sandbox: sandbox(), path: "/workspace".into() };
    is_in_pieces(tenant.raw().files().read_tree(tree).await).await;
    let volume = ExportVolumeRequest { name: "box".into() };
    is_in_pieces(tenant.raw().volumes().export_volume(volume).await).await;
}
