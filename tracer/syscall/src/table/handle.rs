//! Files by their handles.

use linux_raw_sys::general::*;

use super::file::OPEN_FLAGS;
use super::prelude::*;

calls! {
    name_to_handle_at(DIRFD, PATH, NEW_HANDLE, MOUNT_ID, flags(&FLAGS)) [DESC FILE];
    open_by_handle_at(FD, HANDLE, OPEN_FLAGS) -> FD [DESC];
}

const FLAGS: Names = names!("AT_???": AT_SYMLINK_FOLLOW AT_EMPTY_PATH);
const HEAD: usize = 8;
const LONGEST: u32 = 128;
const WHOLE: Need = Need::loose(HEAD as u16 + LONGEST as u16);

/// A call with too little room still says how much it needs.
const NEW_HANDLE: Arg = out_always(value(|p, addr| {
    let Some(room) = p.peek_entry(addr, HEAD).map(|head| head.u32(0)) else {
        return p.address(addr).end();
    };
    p.text("{handle_bytes=").number(room);
    if let Some(head) = p.peek(addr, HEAD) {
        if head.u32(0) != room {
            p.text(" => ").number(head.u32(0));
        }
        if p.succeeded() {
            contents(p, addr, head);
        }
    }
    p.text("}");
}))
.needs(&[Need::fixed(HEAD as u16).at_entry(), WHOLE]);
const MOUNT_ID: Arg = out(INT_PTR);

const HANDLE: Arg = value(|p, addr| {
    let Some(head) = p.fetch(addr, HEAD) else { return };
    contents(p.text("{handle_bytes=").number(head.u32(0)), addr, head);
    p.text("}");
})
.needs(&[WHOLE]);

fn contents(p: &mut Printer, addr: u64, head: Bytes) {
    p.text(", handle_type=").number(head.i32(4)).text(", f_handle=");
    match p.peek(addr.wrapping_add(HEAD as u64), head.u32(0).min(LONGEST) as usize) {
        Some(bytes) => p.quoted_hex(bytes.0).text_if(head.u32(0) > LONGEST, "..."),
        None => p.text("???"),
    };
}
