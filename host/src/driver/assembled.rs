//! Machine code for Hopper, which spares its driver a second or two of compiling for each kernel.

use std::io::Read;

use flate2::read::GzDecoder;

use super::retarget::cubin_file_name;

/// The files in `cubin/`, by name.
static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/cubins.rs"));

/// What `ptxas` made of exactly this PTX. An edited kernel, or another crate's, has none.
pub(super) fn find(kernel: &str, ptx: &str) -> Option<Vec<u8>> {
    let wanted = cubin_file_name(kernel, ptx);
    let (_, compressed) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let mut cubin = Vec::new();
    GzDecoder::new(*compressed).read_to_end(&mut cubin).ok().map(|_| cubin)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::retarget::for_hopper;

    #[test]
    fn machine_code_serves_only_the_text_that_it_came_from() {
        let committed = &include_bytes!("../../ptx/basic/add.ptx.gz")[..];
        let ptx = for_hopper(&std::io::read_to_string(GzDecoder::new(committed)).unwrap());
        assert!(find("add", &ptx).unwrap().starts_with(b"\x7fELF"));
        assert_eq!(find("add", &ptx.replacen("add.", "sub.", 1)), None);
    }
}
