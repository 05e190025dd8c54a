//! Values on their way between rows and messages.

use berth_api::Fault;
use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo, PgValueRef},
};
use time::OffsetDateTime;

/// A message in a `bytea` column, for values that a service only carries. The rules that keep the
/// contracts compatible then keep the stored form readable too.
#[derive(Clone, Debug)]
pub struct Proto<M>(pub M);

impl<M> Type<Postgres> for Proto<M> {
    fn type_info() -> PgTypeInfo {
        <Vec<u8> as Type<Postgres>>::type_info()
    }
}

impl<M: prost::Message> Encode<'_, Postgres> for Proto<M> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        self.0.encode(&mut **buffer)?;
        Ok(IsNull::No)
    }
}

impl<M: prost::Message + Default> Decode<'_, Postgres> for Proto<M> {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(M::decode(value.as_bytes()?)?))
    }
}

pub fn timestamp(time: OffsetDateTime) -> Option<prost_types::Timestamp> {
    Some(std::time::SystemTime::from(time).into())
}

/// To the microsecond, as it is stored.
pub fn time_in(field: &str, time: prost_types::Timestamp) -> Result<OffsetDateTime, Fault> {
    let micros = i128::from(time.seconds) * 1_000_000 + i128::from(time.nanos / 1000);
    let time = OffsetDateTime::from_unix_timestamp_nanos(micros * 1000);
    time.map_err(|_| Fault::invalid(field, "it must be before the year 10000"))
}
