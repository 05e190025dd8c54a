//! Values on their way between rows and messages.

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
