use crate::findings::testing::*;

#[test]
fn time_in_the_kernel_is_put_down_to_page_faults_only_if_those_are_many() {
    let message = |minor_faults| {
        let mut story = Story::new();
        let usage =
            Usage { user: SECOND / 5, system: SECOND / 5 * 4, minor_faults, major_faults: 0 };
        story.tell(Fact::SwitchIn { cpu: 0 }).after(SECOND).tell(Fact::Usage(usage));
        findings(&story).pop().map(|finding| finding.message).unwrap_or_default()
    };
    assert!(message(400_000).starts_with("400000 page faults took"));
    assert_eq!(message(100), "");
}

#[test]
fn a_function_is_hot_only_if_it_dominates_a_busy_process() {
    let kinds_with = |functions: &[&str], seconds: u64| {
        let mut story = Story::sampled_at(1000);
        for function in functions {
            let sample = Sample { kind: SampleKind::User, call: None, weight: 400 };
            story.define_stack(&[("/app", function)]).tell(Fact::Sample {
                stack: 0,
                sample,
                sp: 0,
            });
        }
        kinds(story.after(seconds * SECOND))
    };
    assert_eq!(kinds_with(&["app::hash", "app::hash", "app::parse"], 2), ["on-cpu"]);
    assert_eq!(kinds_with(&["app::hash", "app::hash", "app::parse"], 10), NONE);
    assert_eq!(kinds_with(&["app::hash", "app::render", "app::parse"], 1), NONE);
}

#[test]
fn a_busy_program_has_no_fault_and_page_faults_are_one_only_if_they_take_its_time() {
    for (system, expected) in [(SECOND / 10 * 8, &[("page-faults", true)][..]), (SECOND / 100, &[])]
    {
        let mut story = Story::new();
        let usage = Usage { user: SECOND - system, system, minor_faults: 400_000, major_faults: 0 };
        story.tell(Fact::SwitchIn { cpu: 0 }).after(SECOND).tell(Fact::Usage(usage));
        let found: Vec<_> =
            findings(&story).iter().map(|it| (it.kind.name(), it.is_fault())).collect();
        assert_eq!(found, expected);
    }
}
