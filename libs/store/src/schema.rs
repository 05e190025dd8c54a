//! A service's tables. They are brought up to date when it starts, or by its command `migrate`.

use std::process;

use anyhow::Context;
use clap::{Command, Parser};
use sqlx::{
    PgPool,
    migrate::Migrator,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::database::{QUERY_WAIT, connect_options};

pub struct Schema {
    pub(crate) name: &'static str,
    migrations: Migrator,
}

impl Schema {
    /// It accepts tables that a later release has migrated, so that it can restart during an upgrade.
    pub fn new(name: &'static str, mut migrations: Migrator) -> Self {
        migrations.set_ignore_missing(true);
        Self { name, migrations }
    }

    /// The service's arguments. Given `migrate`, this does that and exits, as it does for `--help`.
    pub fn arguments<A: Parser>(&self) -> A {
        let about = "Brings its tables up to date, and exits. Needs only BERTH_DATABASE_URL";
        let mut command = A::command()
            .subcommand(Command::new("migrate").about(about))
            .subcommand_negates_reqs(true)
            .disable_help_subcommand(true);
        let matches = command.try_get_matches_from_mut(std::env::args_os());
        let matches =
            matches.unwrap_or_else(|error| berth_service::refuse_arguments(&command, &error));
        if matches.subcommand().is_none() {
            return A::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        }
        if let Err(error) = connect_options(self.name).and_then(|it| self.migrate_alone(it)) {
            eprintln!("{}: {error:#}", command.get_name());
            process::exit(1);
        }
        process::exit(0)
    }

    fn migrate_alone(&self, options: PgConnectOptions) -> anyhow::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let address = format!("{}:{}", options.get_host(), options.get_port());
            let pool = PgPoolOptions::new().acquire_timeout(QUERY_WAIT).connect_with(options).await;
            let pool = pool.with_context(|| format!("cannot connect to Postgres at {address}"))?;
            self.migrate(&pool).await?;
            pool.close().await;
            Ok(())
        })
    }

    pub(crate) async fn migrate(&self, pool: &PgPool) -> anyhow::Result<()> {
        let mut shared = sqlx::migrate!();
        shared.set_ignore_missing(true);
        shared.create_schema(self.name);
        shared.dangerous_set_table_name("_shared_migrations");
        for migrator in [&shared, &self.migrations] {
            let migrated = migrator.run(pool).await;
            migrated.with_context(|| format!("cannot migrate the schema {}", self.name))?;
        }
        Ok(())
    }
}
