//! A mesh with both runtimes.

use berth_api::{common::v1::Runtime, limits::MIB};
use berth_client::{Reason, Resources, Sandbox};

use super::microvm;
use crate::{
    harness::{Mesh, Tenant, refused},
    runtimes::under,
};

const WRITE: &str =
    "mkdir $0; cd $0; head -c 300000 /dev/urandom > data; chown 1000:7 data; chmod 640 data
    touch -d '2001-02-03 04:05:06' data; ln data hard; ln -s data soft; echo $0 > /etc/root-mark";
const LIST: &str = "stat -c '%N %a %u:%g %h %s' */*; stat -c %Y */data; md5sum */soft";

#[tokio::test]
async fn a_volume_crosses_runtimes_both_ways_and_a_root_and_memory_do_not() {
    let tenant = Tenant::on(&Mesh::with(&[("BERTH_RUNTIMES", "gvisor,firecracker")])).await;
    tenant.create_volume("work", <_>::default()).await.unwrap();
    let (mut listed, mut saved) = (None, None::<String>);
    for (turn, runtime) in
        [Runtime::Gvisor, Runtime::Firecracker, Runtime::Gvisor].into_iter().enumerate()
    {
        let made =
            tenant.try_sandbox("box", Sandbox { volume: "work".into(), ..under(runtime) }).await;
        assert_eq!(made.unwrap().runtime(), runtime);
        if let Some((listed, saved)) = listed.zip(saved) {
            assert_eq!(
                tenant.sh("box", &format!("test ! -e /etc/root-mark && {LIST}")).await,
                listed
            );
            refused(
                tenant.restore_sandbox("box", &saved).await,
                Reason::InvalidArgument,
                "only a workspace",
            );

            let child = tenant
                .fork_live(&saved, &format!("child-{turn}"))
                .await
                .unwrap()
                .sandboxes
                .remove(0);
            assert_ne!(child.runtime(), runtime, "a fork has the runtime of its source");
        }
        let name = format!("turn-{turn}");
        tenant.sh("box", &WRITE.replace("$0", &name)).await;
        listed = Some(tenant.sh("box", LIST).await);
        saved = Some(tenant.save_memory("box", &name).await.unwrap().name);
        tenant.delete_sandbox("box", false).await.unwrap();
    }

    let resources = Some(Resources { memory_bytes: 64 * MIB, ..Default::default() });
    refused(
        tenant.try_sandbox("small", Sandbox { resources, ..microvm() }).await,
        Reason::InvalidArgument,
        "128 MiB",
    );
}
