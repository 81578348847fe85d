//! The probes' maps, whose values are the plain structs that both sides share.

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{Array, HashMap, MapData};
use tracer_ebpf::tokio::ContextLayout;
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

pub fn task_layouts(
    ebpf: &mut aya::Ebpf,
) -> Result<HashMap<&mut MapData, u64, Value<ContextLayout>>> {
    Ok(ebpf.map_mut("TASK_LAYOUTS").context("the probes have no map TASK_LAYOUTS")?.try_into()?)
}
