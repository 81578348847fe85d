use crate::findings::testing::*;

#[test]
fn a_fault_is_a_crash_at_its_own_stack_even_when_a_handler_raises_it_again() {
    let mut story = Story::new();
    for (code, addr, function) in [(1, 8, "app::parse"), (libc::SI_TKILL as u64, 0, "app::handler")]
    {
        let info = SigInfo([libc::SIGSEGV as u64, code, addr, 0, 0, 0]);
        story.called_from(&[("app", function)]).tell(Fact::Signal {
            info,
            sp: 0,
            disposition: Disposition::Handled,
        });
    }
    let crash = findings(story.tell(Fact::End { status: libc::SIGSEGV })).remove(0);
    assert_eq!(
        (crash.kind.name(), &crash.tids[..], &*crash.stack[0].text),
        ("crash", &[MAIN][..], "app::parse")
    );
    assert_eq!(crash.evidence, ["SEGV_MAPERR at address 0x8, where nothing is mapped"]);
}

#[test]
fn being_told_to_stop_is_no_crash() {
    for (signo, ending, is_crash) in [
        (libc::SIGTERM, Ending::Exited, false),
        (libc::SIGKILL, Ending::Stopped, false),
        (libc::SIGKILL, Ending::Exited, true),
        (libc::SIGUSR1, Ending::Exited, true),
    ] {
        let mut story = Story::new();
        story.tell(Fact::End { status: signo }).tell(Fact::Finish(ending));
        assert_eq!(kinds(&story) == ["crash"], is_crash, "{signo} {ending:?}");
    }
}

#[test]
fn signals_are_periodic_only_at_a_steady_rate() {
    let is_found = |gap_of: fn(u64) -> u64| {
        let mut story = Story::new();
        let info = SigInfo([libc::SIGURG as u64, libc::SI_TKILL as u64, MAIN.into(), 0, 0, 0]);
        story.forks(101).by(101);
        for round in 0..20 {
            story.after(gap_of(round) * MILLISECOND);
            story.tell(Fact::SignalSent { info, by: Some(MAIN), ignored: false });
        }
        kinds(&story).contains(&"periodic-signals")
    };
    assert!(is_found(|_| 10));
    assert!(!is_found(|round| 1 << (round % 10)));
}
