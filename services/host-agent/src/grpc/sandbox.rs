//! ProcessService and FileService, relayed to the guest agent of the sandbox that a request names.

use berth_api::{
    common::v1::Chunk,
    file::v1::{
        self as file, file_service_client::FileServiceClient, file_service_server::FileService,
    },
    process::v1::{
        self as process, ProcessEvent, process_service_client::ProcessServiceClient,
        process_service_server::ProcessService,
    },
};
use berth_service::{Call, Reply, Tenant};
use tonic::Streaming;

use super::relay::{Relay, Relayed, upload};
use crate::host::Host;

macro_rules! relay {
    (
        $service:ident by $client:ident;
        $(upload $upload:ident($piece:ty) -> $result:ty;)*
        $(unary $unary:ident($request:ty) -> $response:ty;)*
        $(type $stream:ident: $how:ident $method:ident($asked:ty) -> $item:ty;)*
    ) => {
        #[tonic::async_trait]
        impl $service for Host {
            $(async fn $upload(&self, call: Call<Streaming<$piece>>) -> Reply<$result> {
                let (tenant, mut rest) = Tenant::of(call)?;
                let first = rest.message().await?.unwrap_or_default();
                let relay = Relay::to(self, &tenant, &first.sandbox)?;
                relay.unary($client::new(relay.guest()).$upload(upload(first, rest))).await
            })*

            $(async fn $unary(&self, call: Call<$request>) -> Reply<$response> {
                let (tenant, request) = Tenant::of(call)?;
                let relay = Relay::to(self, &tenant, &request.sandbox)?;
                relay.unary($client::new(relay.guest()).$unary(request)).await
            })*

            $(
                type $stream = Relayed<$item>;

                async fn $method(&self, call: Call<$asked>) -> Reply<Self::$stream> {
                    let (tenant, request) = Tenant::of(call)?;
                    let relay = Relay::to(self, &tenant, &request.sandbox)?;
                    let mut guest = $client::new(relay.guest());
                    relay.$how(guest.$method(request)).await
                }
            )*
        }
    };
}

relay! {
    ProcessService by ProcessServiceClient;
    upload write_input(process::WriteInputRequest) -> process::WriteInputResponse;
    unary start_process(process::StartProcessRequest) -> process::Process;
    unary get_process(process::GetProcessRequest) -> process::Process;
    unary list_processes(process::ListProcessesRequest) -> process::ListProcessesResponse;
    unary resize_terminal(process::ResizeTerminalRequest) -> ();
    unary signal_process(process::SignalProcessRequest) -> ();
    unary kill_process(process::KillProcessRequest) -> process::Process;
    unary delete_process(process::DeleteProcessRequest) -> ();
    type ExecStream: events exec(process::ExecRequest) -> ProcessEvent;
    type AttachProcessStream: events attach_process(process::AttachProcessRequest) -> ProcessEvent;
}

relay! {
    FileService by FileServiceClient;
    upload write_file(file::WriteFileRequest) -> file::FileInfo;
    upload write_tree(file::WriteTreeRequest) -> file::WriteTreeResponse;
    unary stat_file(file::StatFileRequest) -> file::FileInfo;
    unary list_directory(file::ListDirectoryRequest) -> file::ListDirectoryResponse;
    unary make_directory(file::MakeDirectoryRequest) -> file::FileInfo;
    unary move_file(file::MoveFileRequest) -> file::FileInfo;
    unary remove_file(file::RemoveFileRequest) -> ();
    type ReadFileStream: stream read_file(file::ReadFileRequest) -> Chunk;
    type ReadTreeStream: stream read_tree(file::ReadTreeRequest) -> Chunk;
    type WatchFilesStream: stream watch_files(file::WatchFilesRequest) -> file::FileEvent;
}
