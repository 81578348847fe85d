//! The first line of an HTTP/1 request or response.

use tracer_record::Message;

use super::{Say, names};

const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH", "CONNECT", "TRACE"];

fn method(head: &[u8]) -> Option<&'static str> {
    let is_first =
        |it: &&str| head.strip_prefix(it.as_bytes()).is_some_and(|rest| rest.starts_with(b" "));
    METHODS.into_iter().find(is_first)
}

pub fn begins(head: &[u8]) -> bool {
    let mut request = httparse::Request::new(&mut []);
    let _ = request.parse(head);
    head.starts_with(b"HTTP/1.") || (method(head).is_some() && request.version.is_some())
}

pub fn hear(head: &[u8], name: &mut String, say: Say<'_>) {
    let head = &head[..memchr::memchr(b'\n', head).unwrap_or(head.len())];
    if let Some(method) = method(head) {
        let mut request = httparse::Request::new(&mut []);
        let _ = request.parse(head);
        name.extend([method, " "]);
        names::route(request.path.unwrap_or_default(), name);
        return say(Message::Request { stream: 0, name });
    }
    let mut response = httparse::Response::new(&mut []);
    let _ = response.parse(head);
    match response.code {
        Some(100 | 102..200) => say(Message::Aside),
        Some(status) => {
            say(Message::Answer { stream: 0, status, is_error: status >= 500 });
            if status == 101 {
                say(Message::Upgrade);
            }
        }
        None => {}
    }
}
