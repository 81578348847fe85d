//! A call's name from its number, and back.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use tracer_record::Sysno;

use super::numbers;

const MAX_FOREIGN: usize = 1024;
const LONGEST_NAME: usize = 40;

/// The names behind [`Sysno::Foreign`], which recordings have brought.
static FOREIGN: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A 32-bit call has its i386 name and is marked, as in `getpid@32`.
pub fn name(nr: Sysno) -> Cow<'static, str> {
    // The kernel takes the number as an int, so -1 is shown as the program wrote it.
    let unknown = |number: u32| format!("syscall_{:#x}", i64::from(number as i32));
    match nr {
        Sysno::Native(number) => match numbers::native_name(number) {
            Some(name) => name.into(),
            None => unknown(number).into(),
        },
        Sysno::Compat(number) => match numbers::compat_name(number) {
            Some(name) => format!("{name}@32").into(),
            None => format!("{}@32", unknown(number)).into(),
        },
        Sysno::Foreign(index) => {
            let names = FOREIGN.lock().unwrap_or_else(PoisonError::into_inner);
            names.get(index as usize).map_or("syscall_?".into(), |name| name.clone().into())
        }
    }
}

/// The call that [`name`] would give this name. A name that this build lacks is taken on.
pub fn number(name: &str) -> Sysno {
    let known = match name.strip_suffix("@32") {
        Some(name) => numbers::compat_number(name).map(Sysno::Compat),
        None => numbers::native_number(name).map(Sysno::Native),
    };
    known.unwrap_or_else(|| foreign(name))
}

fn foreign(name: &str) -> Sysno {
    // Views write a call's name as it is, so it may hold nothing that would need escaping.
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '@' { c } else { '_' };
    let name: String = name.chars().take(LONGEST_NAME).map(plain).collect();
    let mut names = FOREIGN.lock().unwrap_or_else(PoisonError::into_inner);
    let index = names.iter().position(|known| *known == name).unwrap_or(names.len());
    if index == names.len() && index < MAX_FOREIGN {
        names.push(name);
    }
    Sysno::Foreign(index as u32)
}
