//! All the SQL. Whoever adds a hold on a row, or makes or collects its files, has the row's lock.

pub mod holds;
pub mod images;
pub mod snapshots;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "state", rename_all = "lowercase")]
pub enum State {
    Making,
    Ready,
    /// It has no name, and its files stay until nothing holds them.
    Deleted,
    Collecting,
    Collected,
}
