//! Which addresses `.eh_frame` has a rule for. Debian's musl, for one, is built with almost none.

use std::cell::RefCell;

use addr2line::gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use framehop::ExplicitModuleSectionInfo;
use rustc_hash::FxHashMap;

use super::binary::Section;

type Sections = ExplicitModuleSectionInfo<Section>;

/// The answers so far.
#[derive(Default)]
pub struct Unwindable(RefCell<FxHashMap<u64, bool>>);

impl Unwindable {
    #[inline]
    pub fn has(&self, address: u64, sections: impl FnOnce() -> Sections) -> bool {
        let known = self.0.borrow().get(&address).copied();
        known.unwrap_or_else(|| {
            let has_rule = look_up(address, &sections()).is_some();
            self.0.borrow_mut().insert(address, has_rule);
            has_rule
        })
    }
}

fn look_up(address: u64, sections: &Sections) -> Option<()> {
    let rules = EhFrame::new(sections.eh_frame.as_ref()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(sections.eh_frame_svma.as_ref()?.start);
    // A static program has no index.
    let Some(index) = &sections.eh_frame_hdr else {
        return rules.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok().map(drop);
    };
    let bases = bases.set_eh_frame_hdr(sections.eh_frame_hdr_svma.as_ref()?.start);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
    index.table()?.fde_for_address(&rules, &bases, address, EhFrame::cie_from_offset).ok().map(drop)
}
