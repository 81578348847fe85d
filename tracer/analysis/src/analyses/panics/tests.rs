use super::Announcement;
use crate::findings::testing::*;

#[test]
fn a_message_is_a_panic_only_if_a_hook_writes_it_and_no_harness_has_expected_it() {
    let messages = |functions: &[&str]| {
        let text = b"thread 'main' panicked at src/a.rs:2:5:\nno port\n";
        let mut memory = SnippetBuf::default();
        memory.push(0x1000, text);
        let (mut story, args) = (Story::new(), [2, 0x1000, text.len() as u64, 0, 0, 0]);
        story.called_from(&functions.iter().map(|&it| ("/app", it)).collect::<Vec<_>>());
        story.tell(Fact::Enter { nr: nr::WRITE, args, sp: 0, memory: memory.view() });
        let found = findings(story.exit(nr::WRITE, text.len() as i64).ends());
        found.into_iter().map(|finding| finding.message).collect::<Vec<_>>()
    };
    let hook = "std::panicking::panic_with_hook";
    assert_eq!(
        messages(&[hook, "app::parse"]),
        ["main[100] panicked at src/a.rs:2:5, in app::parse: no port"]
    );
    assert_eq!(messages(&["app::relay_childs_output"]), NONE);
    assert_eq!(messages(&[hook, "app::rejects_zero", "test::run_test"]), NONE);
}

#[test]
fn the_message_is_read_with_and_without_a_thread_id() {
    let expected = |tid| Announcement {
        thread: Some("it's"),
        tid,
        location: Some("src/a.rs:2:5"),
        message: Some("no: way"),
    };
    let parse = Announcement::parse;
    assert_eq!(
        parse("\nthread 'it's' (71) panicked at src/a.rs:2:5:\nno: way\n"),
        Some(expected(Some(71)))
    );
    assert_eq!(parse("thread 'it's' panicked at src/a.rs:2:5:\nno: way\n"), Some(expected(None)));
    assert_eq!(parse("\nthread count: 4"), None);
}
