use crate::findings::testing::*;

fn sample(story: &mut Story, tid: Tid, addr: u64, is_write: bool) {
    let sample = Sample { kind: SampleKind::User, call: None, weight: 1 };
    story.by(tid).tell(Fact::Sample { stack: 0, sample, sp: 0 });
    story.tell(Fact::Accessed(MemoryAccess { addr, width: 8, is_write, is_regular: is_write }));
}

#[test]
fn only_different_bytes_of_one_line_at_one_time_are_false_sharing() {
    for (other, turn, expected) in
        [(8, 1, &["false-sharing"][..]), (0, 1, NONE), (64, 1, NONE), (8, 20, NONE)]
    {
        let mut story = Story::sampled_at(1000);
        story.forks(101).define_stack(&[("/app", "app::count")]);
        for step in 0..400 {
            let is_other = step / turn % 2 == 1;
            sample(
                &mut story,
                MAIN + Tid::from(is_other),
                0x10_0000 + if is_other { other } else { 0 },
                true,
            );
            story.ts += if turn == 1 { MILLISECOND / 2 } else { MILLISECOND };
        }
        assert_eq!(faults(&story), expected, "{other} {turn}");
    }
}

#[test]
fn an_answer_says_what_a_hot_function_spends_its_time_on() {
    let answers = |callee: &str, stride: u64| {
        let mut story = Story::sampled_at(1000);
        story.define_stack(&[("/app", callee), ("/app", "app::look_up")]);
        for step in 0..300 {
            sample(&mut story, MAIN, 0x10_0000 + step * stride, false);
            story.ts += MILLISECOND;
        }
        Diagnosis::of(story.snapshot())
            .answers
            .into_iter()
            .skip(1)
            .map(|it| it.message)
            .collect::<String>()
    };
    assert!(
        answers("core::mem::swap", 1 << 20).contains("app::look_up goes on loads from scattered")
    );
    assert!(answers("malloc", 8).contains("goes on allocating"));
    assert_eq!(answers("core::mem::swap", 8), "");
}
