use proptest::prelude::*;

use super::*;

/// Each chunk is read if it is at an even place, and else written.
fn heard(chunks: &[&[u8]]) -> Vec<String> {
    let (mut speech, mut said) = (None, Vec::new());
    for (index, head) in chunks.iter().enumerate() {
        let chunk = Chunk { head, len: head.len(), is_read: index % 2 == 0 };
        speech = speech.or_else(|| Speech::of(chunk));
        let Some(speech) = &mut speech else { continue };
        speech.hear(chunk, &mut String::new(), &mut |message| match message {
            Message::Request { stream, name } => said.push(format!("{stream} {name}")),
            Message::Answer { stream, status, is_error } => {
                said.push(format!("{stream} {status} {is_error}"))
            }
            Message::Aside | Message::Opaque => {}
            other => said.push(format!("{other:?}")),
        });
    }
    said
}

fn frame(kind: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[1..], &[kind, 4], &stream.to_be_bytes(), body].concat()
}

#[test]
fn a_route_keeps_its_words_and_no_value() {
    for (target, expected) in [
        ("/", "/"),
        ("/api/v2/items/7?token=secret", "/api/v2/items/*"),
        ("/u/550e8400-e29b-41d4-a716-446655440000/oauth2", "/u/*/oauth2"),
        ("/mail/ann@example.org/a1", "/mail/*/*"),
        ("/t/deadbeefcafe/XkQpZrTw", "/t/*/*"),
        ("http://user:pass@host/app.css;session=1", "/app.css"),
        ("/shop.Orders/PlaceOrder", "/shop.Orders/PlaceOrder"),
        ("host:443", "*"),
    ] {
        let mut name = String::new();
        names::route(target, &mut name);
        assert_eq!(name, expected);
    }
}

#[test]
fn each_protocol_is_told_by_its_first_bytes() {
    let upgrade: &[&[u8]] = &[b"GET /ws/3 HTTP/1.1\r\nhost: x\r\n\r\n", b"HTTP/1.1 101 Go\r\n\r\n"];
    assert_eq!(heard(upgrade), ["0 GET /ws/*", "0 101 false", "Upgrade"]);
    assert_eq!(heard(&[b"*2\r\n$3\r\nget\r\n$1\r\nk\r\n", b"-ERR no\r\n"]), ["0 GET", "0 0 true"]);
    assert_eq!(heard(&[b"Q\0\0\0\x0dselect 1\0", b"E\0\0\0\x04"]), ["0 SELECT", "0 0 true"]);
    assert_eq!(heard(&[b"GET /\n", b"200 f\n"]), [""; 0]);
}

#[test]
fn streams_are_named_from_the_middle_of_a_connection() {
    let request =
        |stream| frame(1, stream, &[&[0x83, 0x86, 0x04, 4][..], b"/a/B", &[0xc0]].concat());
    let answers = [frame(1, 7, &[0x88]), frame(0, 7, b"data"), frame(1, 5, &[0x8e])].concat();
    let expected = ["5 POST /a/B", "7 POST /a/B", "7 200 false", "5 500 true"];
    assert_eq!(heard(&[&[request(5), request(7)].concat(), &answers]), expected);
}

#[test]
fn a_read_may_end_anywhere_in_a_frame() {
    // The third byte refers to an entry from before the trace.
    let request = |stream| frame(1, stream, &[&[0x83, 0x86, 0xc1, 0x04, 4][..], b"/a/B"].concat());
    let later = [request(7), frame(0, 7, b"data"), request(9)].concat();
    for cut in 1..later.len() {
        let (first, second) = later.split_at(cut);
        assert_eq!(
            heard(&[&request(5), b"", first, b"", second]),
            ["5 POST /a/B", "7 POST /a/B", "9 POST /a/B"]
        );
    }
}

proptest! {
    #[test]
    fn hostile_bytes_give_only_short_and_plain_names(
        opening in prop::sample::select(vec![
            &b"GET / HTTP/1.1\r\n"[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"Q\0\0\0\x04", b"*1\r\n$3\r\nGET\r\n",
        ]),
        lead in prop::sample::select(vec![&b"GET /"[..], b"\0\0\x20\x01\x2c\0\0\0\x01", b"P\0\0\0", b"*1\r\n$9\r\n"]),
        bytes in prop::collection::vec(any::<u8>(), 0..100),
    ) {
        let chunk = [lead, &bytes].concat();
        for line in heard(&[opening, &chunk, &chunk, &bytes]) {
            prop_assert!(line.len() < 400 && line.bytes().all(|it| it == b' ' || it.is_ascii_graphic()));
        }
    }
}
