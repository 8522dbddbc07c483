//! Short names for the source lines of a kernel's instructions.

use std::collections::HashMap;
use std::panic::Location;
use std::ptr;

pub(crate) type Source = &'static Location<'static>;

/// An index into [`Sites`], small enough for every shadow cell to hold. 0 is "unknown".
pub(crate) type Site = u16;

/// What fits in a stamp's 11 bits.
const MAX_SITES: usize = 1 << 11;
const RECENT: usize = 256;

pub(crate) struct Sites {
    /// A direct-mapped cache by address, since every instruction looks its line up.
    recent: [(*const Location<'static>, Site); RECENT],
    known: HashMap<Source, Site>,
    sources: Vec<Option<Source>>,
}

impl Sites {
    pub fn new() -> Self {
        Self { recent: [(ptr::null(), 0); RECENT], known: HashMap::new(), sources: vec![None] }
    }

    #[inline(always)]
    pub fn intern(&mut self, source: Source) -> Site {
        let slot = ptr::from_ref(source).addr() / 8 % RECENT;
        if !ptr::eq(self.recent[slot].0, source) {
            self.recent[slot] = (source, self.look_up(source));
        }
        self.recent[slot].1
    }

    #[cold]
    fn look_up(&mut self, source: Source) -> Site {
        *self.known.entry(source).or_insert_with(|| {
            if self.sources.len() == MAX_SITES {
                return 0;
            }
            self.sources.push(Some(source));
            (self.sources.len() - 1) as Site
        })
    }

    pub fn source(&self, site: Site) -> Option<Source> {
        self.sources[usize::from(site)]
    }

    pub fn describe(&self, site: Site) -> String {
        self.source(site).map_or_else(|| "an unknown line".into(), Location::to_string)
    }
}
