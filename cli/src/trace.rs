//! Chrome's trace format, which Perfetto opens.

use std::path::Path;

use ferrotile::OpRecord;
use serde_json::json;

use crate::failure::Result;
use crate::files::write_file;

/// Writes each named list of operators as a track of its own.
pub fn write(path: &Path, tracks: &[(String, &[OpRecord])]) -> Result {
    let mut events = Vec::new();
    for (track, (name, records)) in (1..).zip(tracks) {
        events.push(json!({ "ph": "M", "name": "process_name", "pid": track, "tid": track, "args": { "name": name } }));
        for (index, record) in records.iter().enumerate() {
            // Rounding in the GPU's timers can make neighbours overlap, which Perfetto rejects.
            let room = records.get(index + 1).map(|next| next.start.saturating_sub(record.start));
            let duration = room.map_or(record.duration, |room| room.min(record.duration));
            events.push(json!({
                "ph": "X",
                "name": record.name,
                "cat": "operator",
                "pid": track,
                "tid": track,
                "ts": record.start.as_nanos() as f64 / 1e3,
                "dur": duration.as_nanos() as f64 / 1e3,
                "args": { "kernels": record.kernels, "flops": record.flops, "bytes": record.bytes },
            }));
        }
    }
    write_file(path, &[json!({ "traceEvents": events }).to_string().as_bytes(), b"\n"])
}
