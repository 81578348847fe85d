//! The probes' array maps, whose values are the plain structs that both sides share.

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{Array, MapData};
use zerocopy::{Immutable, IntoBytes};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Value<T>(pub T);

// SAFETY: `IntoBytes` rules out padding. Only `State` and `Inspection` are read back, and any bytes
// will do for those.
unsafe impl<T: Copy + IntoBytes + Immutable + 'static> Pod for Value<T> {}

pub fn array<'a, T>(ebpf: &'a mut aya::Ebpf, name: &str) -> Result<Array<&'a mut MapData, Value<T>>>
where
    Value<T>: Pod,
{
    let map = ebpf.map_mut(name).with_context(|| format!("the probes have no map {name}"))?;
    Ok(map.try_into()?)
}
