//! Exec while another tenant uses all the CPU and disk that it is allowed, and while it does nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_client::{Labels, Sandbox, Source, command};
use tokio::time::sleep;

use crate::{
    report::{Row, Target},
    rig::{IMAGE, Rig},
    sample::{Samples, milliseconds, sized, timed},
};

/// A sandbox has two CPUs by default. Each write is flushed, and then counted.
const NOISE: &str = ": > writes; for _ in 1 2; do while :; do :; done & done; \
    while dd if=/dev/zero of=data bs=1M count=64 conv=fsync; do echo >> writes; done";
const RAMP: Duration = Duration::from_millis(500);

pub async fn exec(rig: &Rig) -> Result<Vec<Row>> {
    let tenant = rig.admin.create_tenant("neighbour", <_>::default()).await?;
    let other = rig.client.with_token(tenant.token)?;
    other.import_image(IMAGE, Source::directory(rig.image_root()), Labels::new()).await?;
    other.wait_image(IMAGE).await?;
    other.create_sandbox("loud", Sandbox { image: IMAGE.into(), ..Default::default() }).await?;

    let (sandbox, mut samples) = (rig.sandbox().await?, Samples::default());
    let measure = async |times: &mut Vec<f64>| {
        for _ in 0..sized(200, 10) {
            times.push(milliseconds(timed(rig.exec(&sandbox, &["true"])).await?.0));
        }
        anyhow::Ok(())
    };
    measure(&mut Vec::new()).await?;
    for _ in 0..sized(5, 1) {
        rig.rest().await?;
        measure(&mut samples.baseline).await?;
        let noise = other.start_process("loud", command(["sh", "-c", NOISE])).await?;
        sleep(RAMP).await;
        measure(&mut samples.berth).await?;
        let noise = other.process("loud", &noise.id);
        ensure!(noise.get().await?.exit.is_none(), "the neighbour's writes failed");
        noise.kill().await?;
    }
    ensure!(
        !other.files("loud").read_to_vec("writes").await?.is_empty(),
        "the neighbour wrote nothing"
    );
    rig.admin.delete_tenant("neighbour", true).await?;
    let target = Some(Target::P99RatioAtMost(3.0));
    Ok(vec![Row::time("Exec true beside a busy tenant", &samples, target)?])
}
