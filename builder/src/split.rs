//! Cuts the compiler's PTX into one module a kernel, and adds what Rust has no attribute for.
//!
//! This file's text is part of every fingerprint, so a change here rebuilds all modules.

use std::collections::HashSet;

use crate::error::Error;
use crate::module::{Arch, Module};

/// Left in each entry point by `kernel!`, before `arch=90 threads=384 min_blocks=1`.
const MARKER: &str = "// ferrotile-kernel ";
/// Stands for the kernel's parameter where the copy engine needs its address.
const PARAMETER: &str = "ferrotile_params";

/// A function, variable or declaration at the top level of the file.
struct Item {
    name: String,
    text: String,
}

pub(crate) fn split(ptx: &str, base: Arch) -> Result<Vec<Module>, Error> {
    let version = ptx.lines().find(|line| line.starts_with(".version")).unwrap_or(".version 8.0");
    let is_entry = |item: &Item| first_line(&item.text).contains(".entry ");
    let (mut entries, others): (Vec<_>, Vec<_>) = items(ptx).into_iter().partition(is_entry);
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let module = |entry: &Item| {
        let refuse = |problem| Error::Kernel { kernel: entry.name.clone(), problem };
        let (arch, body) = with_bounds(entry).map_err(refuse)?;
        let helpers = helpers(entry, &others).map_err(refuse)?;
        let target = arch.max(base).target();
        let text = format!("{version}\n.target {target}\n.address_size 64\n{helpers}{body}");
        Ok(Module::new(&entry.name, &text))
    };
    entries.iter().map(module).collect()
}

fn items(ptx: &str) -> Vec<Item> {
    let (mut items, mut text, mut depth) = (Vec::new(), String::new(), 0);
    for line in ptx.lines().map(str::trim) {
        let (code, comment) = line.split_at(line.find("//").unwrap_or(line.len()));
        let code = code.trim_end();
        let comment = if comment.starts_with("// ferrotile-") { comment } else { "" };
        let is_header =
            [".version", ".target", ".address_size"].iter().any(|h| code.starts_with(h));
        if is_header || code.is_empty() && comment.is_empty() {
            continue;
        }
        text.extend([code, comment, "\n"]);
        depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
        if depth == 0 && code.ends_with([';', '}']) {
            let text = without_function_number(&std::mem::take(&mut text));
            items.push(Item { name: declared_name(&text).into(), text });
        }
    }
    items
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_$.%".contains(c);
    text.split(move |c| !is_part(c)).filter(|word| !word.is_empty())
}

/// The first word that is no directive, number or return value.
fn declared_name(text: &str) -> &str {
    let is_name = |word: &&str| {
        !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()) && *word != "func_retval0"
    };
    words(text).find(is_name).unwrap_or_default()
}

/// Labels hold their function's place in the file. Without it, a module's text does not change
/// when another kernel is added, and stays in the driver's cache.
fn without_function_number(text: &str) -> String {
    let mut pieces = text.split("$L__BB");
    let mut result = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        result.extend(["$L__BB", piece.trim_start_matches(|c: char| c.is_ascii_digit())]);
    }
    result
}

/// The items that `entry` needs, directly or not, in their first order.
fn helpers(entry: &Item, others: &[Item]) -> Result<String, String> {
    let mut used: HashSet<&str> = words(&entry.text).collect();
    let mut needed = vec![false; others.len()];
    while let Some(index) =
        (0..others.len()).find(|&i| !needed[i] && used.contains(&*others[i].name))
    {
        let Item { name, text } = &others[index];
        if first_line(text).starts_with(".extern .func") {
            return Err(format!("calls `{name}`, which does not exist on the GPU"));
        }
        needed[index] = true;
        used.extend(words(text));
    }
    let needed = others.iter().zip(needed).filter(|(_, needed)| *needed);
    Ok(needed.map(|(item, _)| &*item.text).collect())
}

/// The architecture that the marker names, and the entry point with its launch bounds.
fn with_bounds(entry: &Item) -> Result<(Arch, String), String> {
    let undeclared = || String::from("was not declared with `ferrotile_device::kernel!`");
    let marker = entry.text.split_once(MARKER).map(|(_, rest)| first_line(rest));
    let field = |key: &str| {
        let value = marker?.split(' ').find_map(|field| field.strip_prefix(key))?;
        value.parse::<u32>().ok()
    };
    let arch = Arch::ALL.into_iter().find(|&arch| field("arch=") == Some(arch as u32));
    let (Some(arch), Some(threads), Some(blocks)) = (arch, field("threads="), field("min_blocks="))
    else {
        return Err(undeclared());
    };
    let (signature, body) = entry.text.split_once("\n{").ok_or_else(undeclared)?;
    let (mut signature, mut body) = (signature.to_owned(), body.to_owned());
    if body.contains(PARAMETER) {
        // A tensor map must be aligned to 64 bytes, and rustc can ask for 16 at most.
        if !signature.contains(".align 16 ") {
            return Err("uses a tensor map that is not among its arguments".into());
        }
        signature = signature.replacen(".align 16 ", ".align 64 ", 1);
        body = body.replace(PARAMETER, &format!("{}_param_0", entry.name));
    }
    Ok((arch, format!("{signature}\n.maxntid {threads}\n.minnctapersm {blocks}\n{{{body}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_KERNELS: &str = "
.version 8.0
.target sm_75
.address_size 64
.extern .func (.param .b32 func_retval0) expf
(
    .param .b32 expf_param_0
)
;
.extern .shared .align 1024 .b8 tile[];
.global .align 4 .b8 table[2] = {1, 2};
.visible .entry plain(
    .param .align 8 .b8 plain_param_0[8]
) // @plain
{
    // ferrotile-kernel arch=75 threads=256 min_blocks=2
    // ferrotile-sm90: griddepcontrol.wait;
    mov.u64 %rd1, table;
$L__BB0_1:
    ret;
}
.visible .entry mapped(
    .param .align 16 .b8 mapped_param_0[128]
)
{
    // ferrotile-kernel arch=90 threads=384 min_blocks=1
    { mov.u64 %rd1, ferrotile_params; }
    mov.u32 %r1, tile;
}
";

    #[test]
    fn each_kernel_gets_its_target_its_bounds_and_only_what_it_uses() {
        let modules = split(TWO_KERNELS, Arch::Sm75).unwrap();
        let [mapped, plain] = [0, 1].map(|index| modules[index].text().unwrap());
        for part in [".target sm_75", "table[2]", ")\n.maxntid 256\n.minnctapersm 2\n{", "BB_1:"] {
            assert!(plain.contains(part), "{part} is not in {plain}");
        }
        assert!(plain.contains("// ferrotile-sm90: griddepcontrol.wait;"));
        for part in [".target sm_90a", "tile[]", ".align 64 .b8", "%rd1, mapped_param_0;"] {
            assert!(mapped.contains(part), "{part} is not in {mapped}");
        }
        assert!(!plain.contains("tile[]") && !mapped.contains("table") && !mapped.contains("expf"));
    }

    #[test]
    fn a_call_that_nothing_defines_is_refused_by_name() {
        let ptx = TWO_KERNELS.replace("ret;", "call.uni (retval0), expf, (param0);");
        let message = split(&ptx, Arch::Sm75).unwrap_err().to_string();
        assert!(message.contains("`plain` calls `expf`"), "{message}");
    }
}
