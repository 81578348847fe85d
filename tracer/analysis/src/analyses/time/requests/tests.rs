use crate::findings::testing::*;

const CLIENT: u64 = 5;

fn accepting() -> Story {
    let mut story = Story::new();
    let socket = |peer: Option<&str>| Socket {
        protocol: "tcp".into(),
        is_datagram: false,
        local: Some("10.0.0.1:80".into()),
        peer: peer.map(Into::into),
    };
    let listener = FoundDescriptor { fd: 3, target: Target::Socket(socket(None)) };
    let description = Description {
        argv: Vec::new(),
        parent: None,
        descriptors: Some(vec![listener]),
        is_forked: false,
    };
    story.tell(Fact::Described(description.into())).call(nr::ACCEPT4, &[3], CLIENT);
    story
}

fn transfer(story: &mut Story, call: Sysno, protocol: Protocol, messages: &[Message<&str>]) {
    story.enter(call, &[CLIENT, 0x1000, 100], &[]);
    messages.iter().for_each(|&message| _ = story.tell(Fact::Said { protocol, message }));
    story.exit(call, 100);
}

fn latencies(story: &Story) -> Vec<(String, u64, u64)> {
    let endpoints = story.snapshot().analyses.time.requests.endpoints;
    endpoints
        .into_iter()
        .map(|it| (it.name, it.latency.map_or(0, |it| it.max_ns / MILLISECOND), it.open))
        .collect()
}

#[test]
fn a_turn_begins_as_its_bytes_arrive_and_ends_with_the_first_write() {
    let mut story = accepting();
    story.after(SECOND).enter(nr::RECVFROM, &[CLIENT, 0x1000, 100], &[]);
    story
        .tell(Fact::Arrived(Arrival { ago: 30 * MILLISECOND, retransmissions: 0 }))
        .exit(nr::RECVFROM, 9);
    story.after(5 * MILLISECOND).call(nr::RECVFROM, &[CLIENT], 9).after(5 * MILLISECOND);
    story.call(nr::SENDTO, &[CLIENT], 9).after(SECOND).call(nr::SENDTO, &[CLIENT], 9);
    assert_eq!(latencies(&story), [("(unnamed)".into(), 40, 0)]);
    assert_eq!(
        story.snapshot().analyses.time.requests.endpoints[0].steps[0].on.as_deref(),
        Some("the server to read it")
    );
}

#[test]
fn streams_are_answered_in_any_order() {
    let mut story = accepting();
    let requests = [(1, "GET /slow"), (3, "GET /quick"), (5, "GET /open")]
        .map(|(stream, name)| Message::Request { stream, name });
    transfer(&mut story, nr::RECVFROM, Protocol::Http2, &requests);
    for stream in [3, 1] {
        transfer(
            story.after(10 * MILLISECOND),
            nr::SENDTO,
            Protocol::Http2,
            &[Message::Answer { stream, status: 200, is_error: false }],
        );
    }
    let mut found = latencies(&story);
    found.sort();
    assert_eq!(
        found,
        [("GET /open".into(), 0, 1), ("GET /quick".into(), 10, 0), ("GET /slow".into(), 20, 0)]
    );
}

#[test]
fn nothing_is_timed_across_a_loss_and_names_are_bounded() {
    let mut story = accepting();
    for index in 0..2000 {
        transfer(
            &mut story,
            nr::RECVFROM,
            Protocol::Http1,
            &[Message::Request { stream: 0, name: &format!("GET /x{index}") }],
        );
        story.call(nr::SENDTO, &[CLIENT], 9);
    }
    story
        .call(nr::RECVFROM, &[CLIENT], 9)
        .tell(Fact::Lost { count: 1, vital: false })
        .after(SECOND)
        .call(nr::SENDTO, &[CLIENT], 9);
    let endpoints = story.snapshot().analyses.time.requests.endpoints;
    assert_eq!((endpoints.len(), endpoints.iter().map(|it| it.count).sum::<u64>()), (513, 2000));
}
