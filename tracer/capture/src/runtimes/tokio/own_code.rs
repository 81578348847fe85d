//! Names a future for the program's own code in it, whatever it is wrapped in.

use tracer_record::code_names::{crates_of, first_argument, is_foreign_crate, plain_path};
use tracer_record::source_path::{Origin, SourcePath};
use tracer_symbols::Study;

/// Files of tokio's that are on the way to every future.
const PLUMBING: [&str; 4] = ["/src/runtime/task/", "/blocking/task.rs", "/coop", "/context"];

/// What it takes to tell one binary's own code from the rest.
#[derive(Clone)]
pub struct OwnCode {
    pub dependencies: Vec<String>,
    /// The name of the binary's file, which stands for that of a workspace's top package.
    pub binary_name: String,
}

impl OwnCode {
    pub fn has(&self, path: &str) -> bool {
        crates_of(path).any(|name| !is_foreign_crate(name, &self.dependencies))
    }

    /// `svc::serve` for the type `Timeout<Pin<Box<svc::serve::{{closure}}>>>`.
    pub fn name_in_type(&self, mut future: &str) -> String {
        while future.ends_with('>')
            && let Some((wrapper, arguments)) = future.split_once('<')
            && let inner = first_argument(arguments)
            && (inner.contains("closure")
                || ["::Pin", "::Box"].iter().any(|it| wrapper.ends_with(it)))
        {
            future = inner;
        }
        // A library's future may be handed the program's function or closure, as a service is.
        let is_code = |path: &&str| {
            path.rsplit("::").next().is_some_and(|last| !last.starts_with(char::is_uppercase))
        };
        let mut paths = future.split(['<', '>', ',', ' ', '&', '(', ')']).filter(is_code);
        let own =
            paths.find(|path| !path.is_empty() && self.has(path)).filter(|_| !self.has(future));
        plain_path(own.unwrap_or(future))
    }

    /// A label, as `~svc/src/main.rs:41`, for the place of a future's async code, or else for the first
    /// telling panic in the `functions` that its poll runs. A job of tokio's own is named for its module.
    pub fn label(
        &self,
        study: &Study<'_>,
        place: Option<&(String, u32)>,
        functions: &[u64],
    ) -> Option<(String, Origin)> {
        let panics = functions.iter().flat_map(|&function| study.panics(function));
        let candidates = place.map(|(file, line)| (&**file, *line)).into_iter().chain(panics);
        let candidates = candidates.map(|(file, line)| (SourcePath::of(file), file, line));
        let telling = candidates.filter(|(source, file, _)| match source.origin {
            Origin::Std => false,
            Origin::Dependency => !PLUMBING.iter().any(|part| file.contains(part)),
            Origin::Own => true,
        });
        let (source, _, line) = telling.min_by_key(|&(source, file, _)| {
            let is_worker = place.is_none() && file.ends_with("/multi_thread/worker.rs");
            (place.is_none_or(|(path, _)| path != file), source.origin != Origin::Own, !is_worker)
        })?;
        let label = match source.package {
            Some("tokio") if place.is_none() => source.any_function().replace("::_", ""),
            _ => format!("~{}:{line}", source.with_package(Some(&self.binary_name))),
        };
        Some((label, source.origin))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_future_is_named_for_the_programs_code_inside_its_wrappers() {
        let own = OwnCode { dependencies: vec!["a".into(), "b".into()], binary_name: "svc".into() };
        for (future, name) in [
            ("svc::serve::{{closure}}::{{closure}}", "svc::serve"),
            ("a::Timeout<core::pin::Pin<alloc::boxed::Box<svc::run<T>::{{closure}}>>>", "svc::run"),
            ("svc::run<a::B, fn() -> u8>::{closure#0}", "svc::run"),
            ("hyper::Connection<svc::Io, b::Service>", "hyper::Connection"),
            ("hyper::Connection<a::Io, b::ServiceFn<svc::hello, a::Body>>", "svc::hello"),
            ("a::serve<a::Io, tower::Limit<svc::main::{{closure}}>>::{{closure}}", "svc::main"),
        ] {
            assert_eq!(own.name_in_type(future), name);
        }
    }
}
