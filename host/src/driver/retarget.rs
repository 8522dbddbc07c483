//! Gives portable PTX the instructions of Hopper and later cards. `cargo xtask` uses this too.

/// Marks, in portable PTX, the instructions that only those cards have.
const PREFIX: &str = "// ferrotile-sm90: ";

/// Turns the marked comments into instructions, and raises a portable target to allow them.
pub fn for_hopper(text: &str) -> String {
    let raise = |text: String, target| text.replacen(target, ".target sm_90\n", 1);
    [".target sm_75\n", ".target sm_80\n"].into_iter().fold(text.replace(PREFIX, ""), raise)
}

/// The file that holds the machine code of `kernel`, if it was assembled from `text`.
pub fn cubin_file_name(kernel: &str, text: &str) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    format!("{kernel}.{:08x}.cubin.gz", checksum.sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hopper_gains_the_marked_instructions_and_keeps_its_own_target() {
        let body = "// ferrotile-sm90: griddepcontrol.wait;";
        let portable = for_hopper(&format!(".target sm_75\n{body}"));
        assert_eq!(portable, ".target sm_90\ngriddepcontrol.wait;");
        let hopper = for_hopper(&format!(".target sm_90a\n{body}"));
        assert_eq!(hopper, ".target sm_90a\ngriddepcontrol.wait;");
    }
}
