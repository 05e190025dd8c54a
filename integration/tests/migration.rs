//! The command `migrate` of the services that have tables.

use std::process::Command;

use crate::harness::{Mesh, programs, sql, sql_at};

const SERVICES: [&str; 5] = ["data-mount", "policy", "scheduler", "snapshot", "volume"];

fn migrate(service: &str, url: &str) -> Result<(), String> {
    let mut command = Command::new(programs().service(service));
    let output =
        command.arg("migrate").env_clear().env("BERTH_DATABASE_URL", url).output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn migrating_alone_does_what_a_start_does_and_accepts_a_later_releases_tables() {
    let mesh = Mesh::shared();
    let url = &mesh.dev.manifest.database_url().replace("/postgres?", "/migrated?");
    let said = migrate("volume", url).unwrap_err();
    assert!(
        said.starts_with("berth-volume: ") && said.contains("\"migrated\" does not exist"),
        "{said}"
    );

    sql(&mesh, "CREATE DATABASE migrated").await;
    for service in SERVICES.repeat(2) {
        migrate(service, url).unwrap();
        let schema = service.replace('-', "_");
        let applied = format!("SELECT version, checksum FROM {schema}._sqlx_migrations ORDER BY 1");
        assert_eq!(sql_at(url, &applied).await, sql(&mesh, &applied).await, "{service}");
    }
    sql_at(url, "INSERT INTO volume._sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)")
        .await;
    migrate("volume", url).unwrap();
    sql_at(url, "UPDATE volume._sqlx_migrations SET checksum = '' WHERE version = 2").await;
    let said = migrate("volume", url).unwrap_err();
    assert!(said.contains("cannot migrate the schema volume") && said.contains('2'), "{said}");
}
