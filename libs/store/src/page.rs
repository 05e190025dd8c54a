//! Paging by uid, so that rows made or deleted between two pages never shift the others.

use berth_api::{Fault, limits};
use sqlx::{Postgres, postgres::PgArguments, query::QueryAs, types::Json};
use uuid::Uuid;

pub struct Page {
    after: Uuid,
    size: usize,
    labels: limits::Labels,
}

type Query<'q, T> = QueryAs<'q, Postgres, T, PgArguments>;

impl Page {
    pub fn new(size: i32, token: &str, labels: limits::Labels) -> Result<Self, Fault> {
        limits::check_labels(&labels)?;
        let after = match token {
            "" => Uuid::nil(),
            _ => token.parse().map_err(|_| Fault::invalid("page_token", "no list call gave it"))?,
        };
        Ok(Self { after, size: limits::page_size(size)?, labels })
    }

    /// Fills the first three parameters of `… uid > $1 AND labels @> $2 … ORDER BY uid LIMIT $3`.
    pub fn bind<'q, T>(&'q self, query: Query<'q, T>) -> Query<'q, T> {
        query.bind(self.after).bind(Json(&self.labels)).bind(self.size as i64 + 1)
    }

    /// Turns the rows of that query into this page's messages and the next page's token.
    pub fn finish<T, U: Into<Uuid>, M: prost::Message>(
        &self,
        rows: Vec<T>,
        uid: impl Fn(&T) -> U,
        convert: impl Fn(T) -> M,
    ) -> (Vec<M>, String) {
        let (mut messages, mut bytes, mut last) = (Vec::new(), 0, self.after);
        for row in rows {
            // Rows with many labels or variables end a page early, before it outgrows a message.
            if messages.len() == self.size || bytes > limits::MESSAGE_BYTES / 2 {
                return (messages, last.simple().to_string());
            }
            last = uid(&row).into();
            let message = convert(row);
            bytes += message.encoded_len();
            messages.push(message);
        }
        (messages, String::new())
    }
}
