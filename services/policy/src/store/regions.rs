//! What each other region last said.

use berth_store::Result;
use sqlx::{FromRow, PgPool, query, query_as};
use time::OffsetDateTime;

#[derive(FromRow)]
pub struct Heard {
    pub heard_time: OffsetDateTime,
    pub complete_time: OffsetDateTime,
    pub recently: bool,
}

pub async fn get(pool: &PgPool, id: &str) -> Result<Option<Heard>> {
    let found = query_as(
        "SELECT *, heard_time > now() - interval '10s' AS recently FROM regions WHERE id = $1",
    );
    Ok(found.bind(id).fetch_optional(pool).await?)
}

pub async fn hear(pool: &PgPool, id: &str, complete_time: OffsetDateTime) -> Result<()> {
    let heard = query(
        "INSERT INTO regions VALUES ($1, now(), $2)
         ON CONFLICT (id) DO UPDATE SET heard_time = now(), complete_time = $2",
    );
    heard.bind(id).bind(complete_time).execute(pool).await?;
    Ok(())
}
