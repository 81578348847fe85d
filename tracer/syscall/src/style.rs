//! How a call is to be written: the options that strace calls `-s`, `-y`, `-Y`, `-x`, `-X` and `-v`.

use crate::abi::Platform;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub platform: Platform,
    pub string_limit: u32,
    pub descriptors: Descriptions,
    pub names_tasks: bool,
    pub notation: Notation,
    /// Structs have all their fields, and arrays all their elements.
    pub is_unabridged: bool,
    /// Structs and arrays are written as their addresses.
    pub is_terse: bool,
    /// All arguments and the result are written in hexadecimal.
    pub is_raw: bool,
}

/// What is written after a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptions {
    pub paths: bool,
    pub devices: bool,
    pub sockets: bool,
    pub pidfds: bool,
}

impl Descriptions {
    pub const PATHS: Self = Self { paths: true, devices: false, sockets: false, pidfds: false };
    pub const ALL: Self = Self { paths: true, devices: true, sockets: true, pidfds: true };

    pub fn any(self) -> bool {
        self.paths || self.has_details()
    }

    pub fn has_details(self) -> bool {
        self.devices || self.sockets || self.pidfds
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Notation {
    pub constants: Constants,
    pub hex: HexStrings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Constants {
    #[default]
    Names,
    Numbers,
    /// The number, and the name in a comment.
    Both,
}

/// Which bytes of a string are written as `\x41`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HexStrings {
    #[default]
    None,
    /// The bytes that would otherwise be written in octal.
    Unprintable,
    /// Every byte of a string that has an unprintable one.
    Binary,
    All,
}
