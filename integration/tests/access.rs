//! Who may call what, on every port.

use std::{collections::BTreeSet, fmt::Debug};

use berth_api::{Fault, Reason};
use berth_client::Sandbox;
use berth_service::{
    Caller, Member, Peer,
    access::{Access, Method},
};
use prost::Message;
use prost_types::FileDescriptorProto;
use tonic::{
    Request,
    body::Body,
    client::{Grpc, GrpcService},
    transport::Channel,
};
use tonic_prost::ProstCodec;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::harness::{Mesh, Tenant};

pub const INNER_PORTS: [&str; 6] =
    ["policy", "scheduler", "volume", "snapshot", "data-mount", "host-1"];

async fn connect(mesh: &Mesh, process: &str) -> Channel {
    Channel::from_shared(mesh.dev.manifest.url(process)).unwrap().connect().await.unwrap()
}

async fn reflect(port: &Peer, question: MessageRequest) -> MessageResponse {
    let request = ServerReflectionRequest { message_request: Some(question), ..Default::default() };
    let mut client = ServerReflectionClient::new(port.clone());
    let answers = client.server_reflection_info(tokio_stream::once(request)).await.unwrap();
    answers.into_inner().message().await.unwrap().unwrap().message_response.unwrap()
}

/// The path of every method that a process says it serves.
async fn methods(mesh: &Mesh, process: &str) -> Vec<String> {
    let port = &mesh.dev.dial(process, &Member::Gateway).unwrap();
    let MessageResponse::ListServicesResponse(listed) =
        reflect(port, MessageRequest::ListServices("".into())).await
    else {
        panic!("no services were listed")
    };
    let mut paths = Vec::new();
    for name in listed.service.into_iter().map(|service| service.name) {
        let answer = reflect(port, MessageRequest::FileContainingSymbol(name.clone())).await;
        let MessageResponse::FileDescriptorResponse(files) = answer else {
            panic!("{name}: {answer:?}")
        };
        let file = FileDescriptorProto::decode(files.file_descriptor_proto[0].as_slice()).unwrap();
        let service =
            file.service.iter().find(|service| name.ends_with(&format!(".{}", service.name())));
        paths.extend(
            service.unwrap().method.iter().map(|method| format!("/{name}/{}", method.name())),
        );
    }
    paths
}

/// Why an empty request to `path` fails, if it does.
async fn refusal(
    port: &(impl GrpcService<Body, ResponseBody = Body, Error: Debug> + Clone),
    path: &str,
    headers: &[(&'static str, &str)],
) -> Option<Reason> {
    let mut request = Request::new(());
    for (name, value) in headers {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    let mut grpc = Grpc::new(port.clone());
    grpc.ready().await.unwrap();
    let call =
        grpc.server_streaming(request, path.parse().unwrap(), ProstCodec::<(), ()>::default());
    call.await.err().map(|status| Fault::from(status).reason)
}

#[tokio::test]
async fn every_rpc_is_in_the_authorization_table() {
    let mesh = Mesh::shared();
    let mut served = BTreeSet::new();
    for process in INNER_PORTS.into_iter().chain(["gateway"]) {
        served.extend(methods(&mesh, process).await);
    }
    let ours = |path: &String| !path.starts_with("/grpc.reflection.");
    let table = Method::all().map(|method| method.path.clone()).filter(ours).collect();
    assert_eq!(served, table);
    for open in Method::all().filter(|method| method.access == Access::Anyone) {
        assert!(open.path.starts_with("/grpc."), "{} is open to anyone", open.path);
    }
}

#[tokio::test]
async fn the_gateway_admits_each_token_to_its_own_calls_alone() {
    let tenant = Tenant::new().await;
    let (gateway, manifest) = (connect(&tenant.mesh, "gateway").await, &tenant.mesh.dev.manifest);
    for Method { path, access, .. } in
        Method::all().filter(|method| method.access != Access::Anyone)
    {
        assert_eq!(refusal(&gateway, path, &[]).await, Some(Reason::BadToken), "{path}");
        let tokens = [
            ("berth_wrong", Some(Reason::BadToken)),
            (&manifest.mesh_token, Some(Reason::BadToken)),
            (
                &tenant.token,
                (!matches!(access, Access::Tenant | Access::TenantOrAdmin))
                    .then_some(Reason::NotAllowed),
            ),
            (
                &manifest.admin_token,
                (!matches!(access, Access::Admin | Access::TenantOrAdmin))
                    .then_some(Reason::NotAllowed),
            ),
        ];
        for (token, expected) in tokens {
            let headers =
                [("authorization", &*format!("Bearer {token}")), ("x-berth-caller", "admin")];
            let refused = refusal(&gateway, path, &headers).await;
            let shut_out =
                refused.filter(|why| matches!(why, Reason::BadToken | Reason::NotAllowed));
            assert_eq!(shut_out, expected, "{path}");
        }
    }
}

#[test]
fn a_host_may_make_only_the_calls_that_check_which_host_it_is() {
    let host = Member::Host("host-1".into());
    let open = Method::all().filter(|it| it.access != Access::Anyone && it.is_open_to(&host));
    let names: BTreeSet<_> = open.map(|method| method.path.rsplit('/').next().unwrap()).collect();
    assert_eq!(
        Vec::from_iter(names).join(" "),
        "ClaimEffect CloseGate FollowEvents JoinTenant LocateFiles ReadPin RecordAudit RecordCalls \
         RecordOutcome RecordUsage RegisterHost RenewCertificate RenewLease RenewMount ReportHost \
         RouteSandbox RunErrand TakePoint WatchGrant"
    );
}

#[tokio::test]
async fn a_certificate_opens_only_its_holders_calls_whomever_it_acts_for() {
    let tenant = Tenant::new().await;
    let host = Member::Host("host-1".into());
    for process in INNER_PORTS {
        let paths = methods(&tenant.mesh, process).await;
        for member in [&Member::Gateway, &Member::Policy, &Member::Volume, &host] {
            let port = tenant.mesh.dev.dial(process, member).unwrap();
            // No host gets as far as a call to a host.
            let cut_off = *member == host && process == "host-1";
            let expected = if cut_off { Reason::Unavailable } else { Reason::NotAllowed };
            for path in &paths {
                let method = Method::find(path).unwrap();
                let caller = match method.access {
                    Access::Anyone | Access::Mesh => Caller::Mesh,
                    Access::Admin => Caller::Admin,
                    Access::Region => Caller::Region,
                    Access::Joining => Caller::Joining,
                    Access::Tenant | Access::TenantOrAdmin => tenant.caller(),
                };
                if !method.is_open_to(member) {
                    let refused = refusal(&port.acting_for(&caller), path, &[]).await;
                    assert_eq!(refused, Some(expected), "{member} calls {path}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_mesh_with_no_certificates_works_and_gives_nobody_a_tenants_rights() {
    let tenant = Tenant::on(&Mesh::with(&[("BERTH_DEV_TLS", "false")])).await;
    tenant.apply_policy("name: careful\nscope: { read_only: [tests] }").await.unwrap();
    let bound = Sandbox { policy: "careful".into(), ..Default::default() };
    tenant.try_sandbox("box", bound).await.unwrap();
    assert_eq!(tenant.sh("box", "touch a && ! mkdir tests && ls").await, "a");

    let claim = format!("{}/{}", tenant.uid, tenant.id);
    for process in INNER_PORTS {
        let port = connect(&tenant.mesh, process).await;
        for path in
            methods(&tenant.mesh, process).await.iter().filter(|it| it.starts_with("/berth."))
        {
            assert_eq!(
                refusal(&port, path, &[("x-berth-caller", &claim)]).await,
                Some(Reason::BadToken)
            );
            for token in ["", &tenant.token, &tenant.mesh.dev.manifest.admin_token] {
                let headers =
                    [("authorization", &*format!("Bearer {token}")), ("x-berth-caller", &claim)];
                assert_eq!(refusal(&port, path, &headers).await, Some(Reason::BadToken), "{path}");
            }
        }
    }
}

#[tokio::test]
async fn a_caller_cannot_tell_the_gateway_whom_it_acts_for() {
    let (owner, other) = (Tenant::new().await, Tenant::new().await);
    let mut request = Request::new(berth_api::policy::v1::GetTenantRequest::default());
    let claim = format!("{}/{}", owner.uid, owner.id);
    request.metadata_mut().insert("x-berth-caller", claim.parse().unwrap());
    assert_eq!(
        other.raw().tenants().get_tenant(request).await.unwrap().into_inner().uid,
        other.uid
    );
}
