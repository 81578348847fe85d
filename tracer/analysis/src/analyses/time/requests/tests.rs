use crate::findings::testing::*;

const CLIENT: u64 = 5;
const PEER: u64 = 9;

fn accepting() -> Story {
    let mut story = Story::new();
    let socket = |peer: Option<&str>| Socket {
        protocol: "tcp".into(),
        is_datagram: false,
        local: Some("10.0.0.1:80".into()),
        peer: peer.map(Into::into),
    };
    let listener = FoundDescriptor { fd: 3, target: Target::Socket(socket(None)) };
    let to_peer = Socket { local: None, ..socket(Some("10.0.0.7:443")) };
    let to_peer = FoundDescriptor { fd: PEER as i32, target: Target::Socket(to_peer) };
    let description = Description {
        argv: Vec::new(),
        parent: None,
        descriptors: Some(vec![listener, to_peer]),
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

#[test]
fn a_turn_of_another_task_counts_if_the_answer_follows_from_it() {
    let main_step = |sleeps_between: bool| {
        let mut story = accepting();
        story.tell(Fact::SwitchIn { cpu: 0 });
        let mut call = |id, call, fd, delay| {
            if sleeps_between && (id, call) == (1, nr::SENDTO) {
                story.tell(switch_out(SwitchReason::Blocked)).tell(Fact::SwitchIn { cpu: 0 });
            }
            story.after(delay).tell(Fact::InTask { id, is_async: true }).call(call, &[fd], 9);
        };
        call(1, nr::RECVFROM, CLIENT, 0);
        call(2, nr::SENDTO, PEER, 0);
        call(2, nr::RECVFROM, PEER, SECOND);
        call(1, nr::SENDTO, CLIENT, 0);
        story.snapshot().analyses.time.requests.endpoints[0].steps[0].what()
    };
    assert_eq!(main_step(false), "waiting for tcp to 10.0.0.7:443");
    assert!(!main_step(true).contains("10.0.0.7"));
}
