//! Options for how a call's arguments are written, in whichever output.

use clap::{ArgAction, Args, ValueEnum};
use tracer_syscall::{Constants, Descriptions, HexStrings, MAX_STRING_LIMIT, Notation, Selection};
use tracer_views::CallStyle;

use super::qualifiers::{Qualifiers, last};

/// The largest `-s` that strace takes.
const STRACE_MAX_STRING_LIMIT: i64 = (1 << 30) - 1;

#[derive(Args, Default)]
#[command(next_help_heading = "How to write calls")]
pub struct Decoding {
    /// The most bytes of each string or buffer [default: 32]
    #[arg(short = 's', long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(..=STRACE_MAX_STRING_LIMIT))]
    string_limit: Option<u32>,
    /// Say what each descriptor refers to; twice, with addresses, devices and processes
    #[arg(short = 'y', action = ArgAction::Count)]
    descriptors: u8,
    /// Name the threads and processes whose ids appear
    #[arg(short = 'Y')]
    task_names: bool,
    /// Write structs, arrays and environments whole, as strace's -v does
    #[arg(long)]
    no_abbrev: bool,
    /// Write strings that are not text in hexadecimal; twice, all strings
    #[arg(short = 'x', action = ArgAction::Count)]
    hex: u8,
    /// The same, by name
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(hide_short_help = true)]
    strings_in_hex: Option<InHex>,
    /// Write constants as numbers, as names, or as both [default: abbrev]
    #[arg(short = 'X', long, value_name = "STYLE")]
    const_print_style: Option<ConstantStyle>,
    /// Show the address that each call was made from
    #[arg(short = 'i', long)]
    pub instruction_pointer: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum InHex {
    None,
    NonAsciiChars,
    NonAscii,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum ConstantStyle {
    Raw,
    Abbrev,
    Verbose,
}

impl Decoding {
    pub fn warn_of_limit(&self) {
        if self.string_limit > Some(MAX_STRING_LIMIT) {
            log::info!("-s: no more than {MAX_STRING_LIMIT} bytes of a buffer are captured");
        }
    }

    pub fn style(&self, qualifiers: &Qualifiers) -> CallStyle {
        let by_count = match self.descriptors {
            0 => Descriptions::default(),
            1 => Descriptions::PATHS,
            _ => Descriptions::ALL,
        };
        let unabridged = last!(qualifiers, Abbrev).map(|calls| calls.inverted());
        CallStyle {
            string_limit: self.string_limit.map(|limit| limit.min(MAX_STRING_LIMIT)),
            descriptors: last!(qualifiers, DecodeFds).unwrap_or(by_count),
            names_tasks: last!(qualifiers, DecodePids).unwrap_or(self.task_names),
            notation: self.notation(),
            unabridged: self.no_abbrev.then(Selection::all).or(unabridged),
            terse: last!(qualifiers, Verbose).map(|calls| calls.inverted()),
            raw: last!(qualifiers, Raw).map(|calls| *calls),
            ..CallStyle::default()
        }
    }

    fn notation(&self) -> Notation {
        let constants = match self.const_print_style {
            Some(ConstantStyle::Raw) => Constants::Numbers,
            Some(ConstantStyle::Verbose) => Constants::Both,
            Some(ConstantStyle::Abbrev) | None => Constants::Names,
        };
        let hex = match (self.strings_in_hex, self.hex) {
            (Some(InHex::None), _) | (None, 0) => HexStrings::None,
            (Some(InHex::NonAsciiChars), _) => HexStrings::Unprintable,
            (Some(InHex::NonAscii), _) | (None, 1) => HexStrings::Binary,
            (Some(InHex::All) | None, _) => HexStrings::All,
        };
        Notation { constants, hex }
    }
}
