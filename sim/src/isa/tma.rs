//! `cp.async.bulk.tensor`. The data moves at once, under a stamp that only the right wait clears.

use crate::FaultKind;
use crate::check::{Actor, Kind, Stamp};
use crate::cluster::AsyncAgent;
use crate::fault::{Check, problem, require};
use crate::machine::{Machine, step};
use crate::mutation::is_removed;
use crate::tma::{Element, TensorMap};
use crate::traffic::SECTOR_BYTES;

/// The swizzle moves pieces of this many bytes.
pub(super) const PIECE: usize = 16;

/// A thread's TMA stores. Each is stamped with the number of its group.
#[derive(Default)]
pub(crate) struct StoreGroups {
    agent: Option<u16>,
    committed: u32,
}

/// Where a swizzle of `span` bytes puts the piece at `address`: it flips address bits 4 to 6, or
/// as many of them as lie within the span, with bits 7 to 9.
#[inline(always)]
pub(super) fn swizzled(address: u32, span: u32) -> u32 {
    address ^ (address >> 3 & span.saturating_sub(PIECE as u32))
}

/// `cp.async.bulk.tensor.shared::cluster.global`, to this block or to those in `multicast`.
#[track_caller]
pub fn tma_load(map: &[u64; 16], to: u32, corner: &[i32], mbarrier: u32, multicast: Option<u16>) {
    step(|machine| {
        BoxCopy::new(machine, map, to, corner, None)?.load(machine, mbarrier, multicast)
    });
}

/// [`tma_load`] in the `.im2col` mode.
#[track_caller]
pub fn tma_load_im2col(
    map: &[u64; 16],
    to: u32,
    first: [i32; 4],
    tap: [u16; 2],
    mbarrier: u32,
    multicast: Option<u16>,
) {
    step(|machine| {
        BoxCopy::new(machine, map, to, &first, Some(tap))?.load(machine, mbarrier, multicast)
    });
}

/// `cp.async.bulk.tensor.global.shared::cta`
#[track_caller]
pub fn tma_store(map: &[u64; 16], from: u32, corner: &[i32]) {
    step(|machine| {
        let copy = BoxCopy::new(machine, map, from, corner, None)?;
        require!(
            corner.iter().all(|&c| c >= 0),
            IllegalInstruction,
            "a TMA store cannot start at {corner:?}"
        );
        let agent = match machine.thread().stores.agent {
            Some(agent) => agent,
            None => machine.cluster.new_agent(AsyncAgent::Stores)?,
        };
        let stores = &mut machine.thread().stores;
        stores.agent = Some(agent);
        let group = stores.committed + 1;
        let reader = machine.actor_for(agent, group);
        machine.block().note_visitor(reader.stamp);
        // Waits cover only the reading, so the writing lasts until the launch ends.
        let writer = machine.actor_for(agent, Stamp::UNFINISHED);
        let mut data = vec![0; copy.bytes];
        copy.for_rows(|address, start, bytes| {
            for index in start / PIECE..(start + bytes).div_ceil(PIECE) {
                let used = (start + bytes - index * PIECE).min(PIECE);
                let piece =
                    machine.shared(reader, Kind::Read, machine.rank, copy.piece(index), used)?;
                data[index * PIECE..][..used].copy_from_slice(piece);
            }
            machine.copy_row(writer, Kind::Write, address, &mut data[start..start + bytes])
        })
    });
}

/// `cp.async.bulk.commit_group`
#[track_caller]
pub fn tma_commit() {
    step(|machine| {
        machine.thread().stores.committed += 1;
        Ok(())
    });
}

/// `cp.async.bulk.wait_group.read`
#[track_caller]
pub fn tma_wait_read(pending: u32) {
    if is_removed("cp.async.bulk.wait_group") {
        return;
    }
    step(|machine| {
        let thread = &mut machine.cluster.threads[machine.current];
        if let Some(agent) = thread.stores.agent {
            let finished = thread.stores.committed.saturating_sub(pending);
            thread.view.see_finish(agent, finished, &mut machine.lessons);
        }
        Ok(())
    });
}

/// `fence.proxy.async`
#[track_caller]
pub fn fence_proxy_async() {
    if is_removed("fence.proxy.async") {
        return;
    }
    step(|machine| {
        machine.cluster.threads[machine.current].view.proxy_fence(&mut machine.lessons);
        Ok(())
    });
}

/// One box of a tensor, and its place in shared memory.
struct BoxCopy {
    map: TensorMap,
    corner: [i64; 5],
    /// In the im2col mode, the pixel of each window to load.
    tap: [u16; 2],
    shared: u32,
    row_bytes: usize,
    /// From one row to the next in shared memory: a row that is narrower than its swizzle leaves a gap.
    pitch: usize,
    bytes: usize,
}

impl BoxCopy {
    fn new(
        machine: &Machine,
        map: &[u64; 16],
        shared: u32,
        corner: &[i32],
        tap: Option<[u16; 2]>,
    ) -> Check<Self> {
        let map = TensorMap::decode(map).ok_or_else(|| {
            problem(
                FaultKind::IllegalInstruction,
                format_args!("the tensor map was not encoded for the simulator"),
            )
        })?;
        require!(
            corner.len() == map.rank,
            IllegalInstruction,
            "{} coordinates for a tensor of {} axes",
            corner.len(),
            map.rank
        );
        require!(
            tap.is_some() == map.im2col.is_some(),
            IllegalInstruction,
            "the copy and its tensor map must both be for im2col, or neither"
        );
        if let Some(im2col) = map.im2col {
            for axis in 0..2 {
                let (start, allowed) = (corner[1 + axis], im2col.corners(axis, &map.dims));
                require!(
                    allowed.contains(&start.into()),
                    IllegalInstruction,
                    "the first window's corner is at {start}, outside the map's {allowed:?}"
                );
            }
        }
        require!(
            shared.is_multiple_of(128),
            Misaligned,
            "TMA needs shared address {shared:#x} aligned to 128"
        );
        let first_byte = i64::from(corner[0]) * i64::from(map.element.bytes());
        require!(
            first_byte % 16 == 0,
            Misaligned,
            "a box must start a multiple of 16 bytes into a row, not {first_byte}"
        );
        let row_bytes = (map.box_dims[0] * map.element.bytes()) as usize;
        let rows = map.box_dims[1..].iter().map(|&side| side as usize).product::<usize>();
        let (bytes, pitch) = (rows * row_bytes, row_bytes.max(map.swizzle_bytes as usize));
        machine.shared_offset(shared, rows * pitch)?;
        let corner = std::array::from_fn(|axis| corner.get(axis).map_or(0, |&c| c.into()));
        Ok(Self { map, corner, tap: tap.unwrap_or_default(), shared, row_bytes, pitch, bytes })
    }

    fn load(&self, machine: &mut Machine, mbarrier: u32, multicast: Option<u16>) -> Check {
        let ranks = multicast.unwrap_or(1 << machine.rank);
        require!(ranks != 0, IllegalInstruction, "a multicast to no block");
        let mut data = Vec::new();
        for rank in (0..16).filter(|rank| ranks >> rank & 1 == 1) {
            let actor = machine.start_load(rank, mbarrier, self.bytes as u32)?;
            if data.is_empty() {
                data = self.gather(machine, actor)?;
            }
            for (index, piece) in data.as_chunks::<PIECE>().0.iter().enumerate() {
                machine
                    .shared(actor, Kind::Write, rank, self.piece(index), PIECE)?
                    .copy_from_slice(piece);
            }
        }
        Ok(())
    }

    /// Moves `position` on from one row of the box to the next.
    fn advance(&self, position: &mut [i64; 5]) {
        for (axis, coordinate) in (1..self.map.rank).zip(&mut position[1..]) {
            let (step, range) = match self.map.im2col {
                None => {
                    let start = self.corner[axis];
                    (1, start..start + i64::from(self.map.box_dims[axis]))
                }
                Some(_) if axis == 3 => (1, 0..i64::MAX),
                Some(im2col) => (im2col.stride[axis - 1], im2col.corners(axis - 1, &self.map.dims)),
            };
            *coordinate += i64::from(step);
            if *coordinate < range.end {
                return;
            }
            *coordinate = range.start;
        }
    }

    /// The shared address of the box's `index`-th piece.
    #[inline(always)]
    fn piece(&self, index: usize) -> u32 {
        let mut offset = index * PIECE;
        if self.pitch != self.row_bytes {
            offset = offset / self.row_bytes * self.pitch + offset % self.row_bytes;
        }
        swizzled(self.shared + offset as u32, self.map.swizzle_bytes)
    }

    /// Visits the part of each row that lies inside the tensor: its global address, its offset in
    /// the box and its length in bytes.
    fn for_rows(&self, mut visit: impl FnMut(u64, usize, usize) -> Check) -> Check {
        let TensorMap { address, dims, strides, box_dims, .. } = self.map;
        let first = self.corner[0].max(0);
        let end = (self.corner[0] + i64::from(box_dims[0])).min(dims[0] as i64);
        if first >= end {
            return Ok(());
        }
        let element = strides[0] as usize;
        let (mut next, offsets) = (self.corner, [0, self.tap[0], self.tap[1], 0, 0]);
        'rows: for row in 0..self.bytes / self.row_bytes {
            let (mut at, position) = (address.wrapping_add(first as u64 * strides[0]), next);
            self.advance(&mut next);
            for axis in 1..self.map.rank {
                let coordinate = (position[axis] + i64::from(offsets[axis])) as u64;
                if coordinate >= dims[axis] {
                    continue 'rows;
                }
                at = at.wrapping_add(coordinate.wrapping_mul(strides[axis]));
            }
            let start = row * self.row_bytes + (first - self.corner[0]) as usize * element;
            visit(at, start, (end - first) as usize * element)?;
        }
        Ok(())
    }

    /// Reads the box from global memory, with zeros outside the tensor.
    fn gather(&self, machine: &mut Machine, actor: Actor) -> Check<Vec<u8>> {
        let mut data = vec![0; self.bytes];
        self.for_rows(|address, start, bytes| {
            machine.copy_row(actor, Kind::Read, address, &mut data[start..start + bytes])
        })?;
        if self.map.element == Element::Tf32 {
            for word in data.as_chunks_mut().0 {
                *word = round_to_tf32(u32::from_ne_bytes(*word)).to_ne_bytes();
            }
        }
        Ok(data)
    }
}

fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    let is_nan = f32::from_bits(bits).is_nan();
    (if is_nan { 0x7fff_ffff } else { bits + DROPPED / 2 + (bits >> 13 & 1) }) & !DROPPED
}

impl Machine {
    fn copy_row(&mut self, actor: Actor, kind: Kind, address: u64, row: &mut [u8]) -> Check {
        self.global(actor, kind, address, row.len(), |global| match kind {
            Kind::Read => row.copy_from_slice(global),
            _ => global.copy_from_slice(row),
        })?;
        let end = address + row.len() as u64;
        self.counters.global_transactions += end.div_ceil(SECTOR_BYTES) - address / SECTOR_BYTES;
        Ok(())
    }
}
