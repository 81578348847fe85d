//! Which backend takes a live trace.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use tracer_capture::Collector;
use tracer_capture::ebpf::{Ebpf, support};
use tracer_capture::injection::Injections;
use tracer_capture::live::{Live, Options, Target};
use tracer_capture::ptrace::seccomp::Filter;
use tracer_capture::ptrace::{Ptrace, Stops};
use tracer_capture::socket::{self, Connection};

use super::values::buffer_size;
use super::{Usage, descriptors};

const DEFAULT_BUFFER: u32 = 16 << 20;

#[derive(Args)]
#[command(next_help_heading = "How to trace")]
pub struct BackendChoice {
    /// How to trace
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Go through the daemon at this socket [default without privileges: $TRACER_SOCKET, or /run/tracer/tracer.sock]
    #[arg(long, value_name = "PATH", conflicts_with = "from")]
    socket: Option<PathBuf>,
    /// Under ptrace, stop only at the calls that are needed; the command then cannot outlive the trace
    #[arg(long)]
    seccomp_bpf: bool,
    /// The kernel's buffer for events, from 4K to 1G, rounded up to a power of two [default: 16M]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    buffer_size: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Backend {
    Auto,
    Ebpf,
    Ptrace,
}

enum Route {
    Ebpf,
    Ptrace,
    Daemon(Connection),
}

impl BackendChoice {
    pub fn check(&self, is_replay: bool) -> Result<()> {
        if is_replay && (self.backend != Backend::Auto || self.seccomp_bpf) {
            log::warn!("--backend and --seccomp-bpf have no effect on a recording");
        }
        ensure!(
            self.socket.is_none() || self.backend != Backend::Ptrace,
            Usage("a daemon traces by eBPF; drop --socket or --backend ptrace".into())
        );
        Ok(())
    }

    pub fn prefer_ptrace(&mut self) {
        if self.backend == Backend::Auto && self.socket.is_none() {
            self.backend = Backend::Ptrace;
        }
    }

    /// Starts the trace on the backend that suits it. `sums_up` says that even the calls that were not
    /// selected are kept or counted.
    pub fn start(
        &self,
        mut target: Target,
        options: Options,
        injections: Injections,
        sums_up: bool,
    ) -> Result<Live> {
        descriptors::check_spare()?;
        let is_light = options.capture.is_light;
        let injects = !injections.is_empty();
        ensure!(
            !injects || (self.backend != Backend::Ebpf && self.socket.is_none() && !is_light),
            Usage(
                "only ptrace can tamper with calls; drop --backend ebpf, --socket and --light"
                    .into()
            )
        );
        let route = if injects { Route::Ptrace } else { self.route(is_light)? };
        ensure!(
            !options.polls || matches!(route, Route::Ebpf),
            "--polls takes uprobes, which neither ptrace nor a daemon will place; run as root, or drop it"
        );
        let stops = match &mut target {
            _ if !self.seccomp_bpf || !matches!(route, Route::Ptrace) => Stops::Every,
            _ if injects => {
                log::warn!("--seccomp-bpf has no effect with -e inject=");
                Stops::Every
            }
            Target::Attach { .. } | Target::Cgroup(_) => {
                log::warn!("--seccomp-bpf has no effect on a process that is already running");
                Stops::Every
            }
            Target::Launch(command) => {
                command.seccomp = Some(Filter::new(&options.capture));
                if sums_up { Stops::Filtered } else { Stops::Fewest }
            }
        };
        let may_fall_back =
            self.backend == Backend::Auto && self.socket.is_none() && !is_light && !options.polls;
        let fall_back = |request, why: anyhow::Error| -> Result<Box<dyn Collector>> {
            // Only the first line is shown, since a verifier's log goes on for pages.
            note_ptrace(&format!("{why:#}").lines().next().unwrap_or_default());
            if self.seccomp_bpf {
                log::warn!("it is too late for --seccomp-bpf; add --backend ptrace");
            }
            Ok(Box::new(Ptrace::start(request, Stops::Every, Injections::default())?))
        };
        let buffer_bytes = self.buffer_size.unwrap_or(DEFAULT_BUFFER);
        Live::start(target, options, |request| match route {
            Route::Ptrace => Ok(Box::new(Ptrace::start(request, stops, injections)?)),
            Route::Ebpf => match Ebpf::start(request.clone(), buffer_bytes) {
                // The probes have taken dozens of descriptors, so check again that some are left.
                Ok(ebpf) => descriptors::check_spare().map(|()| Box::new(ebpf) as _),
                Err(why) if may_fall_back && why.is::<support::OldKernel>() => {
                    fall_back(request, why)
                }
                Err(why) => Err(why),
            },
            Route::Daemon(daemon) => match daemon.trace(&request, self.buffer_size) {
                Ok(client) => Ok(Box::new(client)),
                Err(why) if may_fall_back && !request.stop.is_requested() => {
                    fall_back(request, why)
                }
                Err(why) => Err(why),
            },
        })
    }

    fn route(&self, is_light: bool) -> Result<Route> {
        if let Some(path) = &self.socket {
            return Connection::open(path).map(Route::Daemon);
        }
        if self.backend == Backend::Ptrace {
            ensure!(
                !is_light,
                Usage(
                    "--light takes eBPF, since ptrace stops the program; drop one of them".into()
                )
            );
            return Ok(Route::Ptrace);
        }
        let Err(why) = support::check() else { return Ok(Route::Ebpf) };
        match Connection::open(&socket::default_path()) {
            Ok(daemon) => Ok(Route::Daemon(daemon)),
            Err(_) if self.backend == Backend::Ebpf => Err(why.into()),
            Err(_) if is_light => bail!("--light takes eBPF, and {why}"),
            Err(_) => {
                note_ptrace(&why);
                Ok(Route::Ptrace)
            }
        }
    }
}

fn note_ptrace(why: &dyn std::fmt::Display) {
    log::info!("using ptrace, which distorts lock and scheduler figures: {why:#}");
}
