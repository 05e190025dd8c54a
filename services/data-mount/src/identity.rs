//! The operator's leave for a tenant to mount with a host's own cloud identity, as S3 Files does.

use std::str::FromStr;

use berth_api::{mesh::v1::FileSystem, mount::v1::Source};
use berth_bucket::{Cloud, Location};

#[derive(Clone, Debug)]
pub struct HostIdentity {
    /// Its id.
    tenant: String,
    /// What the root of the file system, or of its access point, shows.
    root: Location,
    file_system: String,
    access_point: String,
}

impl FromStr for HostIdentity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (tenant, address, file_system, access_point) =
            match *Vec::from_iter(text.split_whitespace()) {
                [tenant, address, file_system] => (tenant, address, file_system, ""),
                [tenant, address, file_system, access_point] => {
                    (tenant, address, file_system, access_point)
                }
                _ => return Err("write TENANT ADDRESS FILE_SYSTEM [ACCESS_POINT]".into()),
            };
        let root = Location::parse(&Source { address: address.into(), ..Source::default() });
        let root = root.map_err(|error| error.to_string())?;
        if root.cloud != Cloud::S3 {
            return Err("S3 Files shows only s3:// addresses".into());
        }
        Ok(Self {
            tenant: tenant.into(),
            root,
            file_system: file_system.into(),
            access_point: access_point.into(),
        })
    }
}

impl HostIdentity {
    /// Where the tenant finds `location`, if this lets it.
    pub fn permits(&self, tenant: &str, location: &Location) -> Option<FileSystem> {
        let same = (location.cloud, &location.bucket) == (Cloud::S3, &self.root.bucket);
        let allowed = same && tenant == self.tenant && location.source().endpoint.is_empty();
        let below = location.prefix.strip_prefix(&self.root.prefix).filter(|_| allowed)?;
        Some(FileSystem {
            id: self.file_system.clone(),
            access_point: self.access_point.clone(),
            path: format!("/{}", below.trim_end_matches('/')),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_permits_one_tenant_one_prefix() {
        let identity: HostIdentity = " acme s3://data/sets fs-1\r\n".parse().unwrap();
        let path = |tenant, address: &str| {
            let location =
                Location::parse(&Source { address: address.into(), ..Source::default() });
            identity.permits(tenant, &location.unwrap()).map(|system| system.path)
        };
        assert_eq!(path("acme", "s3://data/sets").unwrap(), "/");
        assert_eq!(path("acme", "s3://data/sets/a/b").unwrap(), "/a/b");
        for address in ["s3://data", "s3://data/sets2", "s3://other/sets", "gs://data/sets"] {
            assert_eq!(path("acme", address), None, "{address}");
        }
        assert_eq!(path("other", "s3://data/sets"), None);
    }
}
