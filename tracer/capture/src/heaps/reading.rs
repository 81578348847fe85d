//! What a census has to be told of a process, from `/proc`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use tracer_heap::{Area, AreaKind, Memory};
use tracer_procfs::Maps;
use tracer_record::code_names::file_name;
use tracer_record::{Backing, Tid};

pub struct ProcessMemory<'a>(pub &'a File);

impl Memory for ProcessMemory<'_> {
    fn read(&self, addr: u64, bytes: &mut [u8]) {
        // What has been unmapped meanwhile stays zero.
        let _ = self.0.read_exact_at(bytes, addr);
    }
}

pub fn is_allocator_or_loader(path: &[u8]) -> bool {
    let path = String::from_utf8_lossy(path);
    ["libc.so", "libc-", "ld-", "libjemalloc", "libmimalloc"]
        .iter()
        .any(|name| file_name(&path).starts_with(name))
}

/// The writable areas that are the process's own. Of files, those are only the data of its code.
pub fn areas(tid: Tid) -> Vec<Area> {
    let (maps, mut areas, mut code, mut data) = (Maps::read(tid), Vec::<Area>::new(), None, None);
    for area in maps.areas() {
        let follows_data = data.take().filter(|&(end, _)| end == area.range.start);
        let kind = match area.backing {
            Backing::File { inode, .. } if area.prot.executable() => {
                code = Some(inode);
                continue;
            }
            _ if !area.prot.writable() => continue,
            Backing::File { path, inode, .. } if code == Some(inode) => {
                let kind = if is_allocator_or_loader(path) {
                    AreaKind::SystemStatics
                } else {
                    AreaKind::Statics
                };
                data = Some((area.range.end, kind));
                kind
            }
            Backing::File { .. } | Backing::Vdso => continue,
            Backing::Heap => AreaKind::Break,
            Backing::Anon | Backing::Named(_) | Backing::Stack => {
                follows_data.map_or(AreaKind::Anonymous, |(_, kind)| kind)
            }
        };
        // The kernel may show one allocator's memory as several areas, and lists a changing map with overlaps.
        match areas.last_mut() {
            Some(last) if last.range.end > area.range.start => {}
            Some(last)
                if (last.range.end, last.kind, kind)
                    == (area.range.start, AreaKind::Break, AreaKind::Break) =>
            {
                last.range.end = area.range.end
            }
            _ => areas.push(Area { range: area.range, kind }),
        }
    }
    areas
}
