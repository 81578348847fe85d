//! The kinds of machine that the tracer is built for.

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    /// As `uname -m` has it, and as Debian does.
    pub arch: &'static str,
    pub debian: &'static str,
}

pub const X86_64: Machine = Machine { arch: "x86_64", debian: "amd64" };
pub const ARM64: Machine = Machine { arch: "aarch64", debian: "arm64" };

impl Machine {
    pub fn is_this(self) -> bool {
        self.arch == std::env::consts::ARCH
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.arch)
    }

    /// Cargo keeps what it builds for a named target apart, so this machine's is not named.
    pub fn cargo_option(self) -> Option<String> {
        (!self.is_this()).then(|| format!("--target={}", self.triple()))
    }

    /// The name of one of binutils or GCC for it, which is installed for this machine too.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.arch)
    }
}
