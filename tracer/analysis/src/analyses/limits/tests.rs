use crate::findings::testing::*;

#[test]
fn a_limit_is_near_when_few_more_threads_fit() {
    for (limit, expected) in [(12, &["thread-limit"][..]), (100, &[])] {
        let mut story = Story::new();
        story.tell(Fact::Limits(Box::new(Limits {
            cgroup_tasks: Some(limit),
            ..Limits::default()
        })));
        (101..110).for_each(|tid| _ = story.forks(tid));
        assert_eq!(kinds(&story), expected);
    }
}
