//! What tenants use. A tenant's token gives its own, and the admin's anybody's.

use berth_api::scheduler::v1::{GetUsageRequest, ReadMetersRequest, ReadMetersResponse, Usage};

use crate::{Client, Result, call::call};

impl Client {
    pub async fn get_usage(&self, request: GetUsageRequest) -> Result<Vec<Usage>> {
        Ok(call!(self, usage.get_usage, request).await?.usage)
    }

    /// Of the sandboxes that run. An empty `tenant_uid` means all that the caller may see.
    pub async fn read_meters(&self, tenant_uid: &str) -> Result<ReadMetersResponse> {
        let request = ReadMetersRequest { tenant_uid: tenant_uid.into() };
        call!(self, usage.read_meters, request).await
    }
}
