use crate::findings::testing::*;

#[test]
fn only_calls_about_the_same_paths_are_a_flood() {
    for (paths, expected) in [(20, &["call-flood"][..]), (6000, NONE)] {
        let mut story = Story::new();
        for call in 0..6000 {
            story.enter(nr::ACCESS, &[0x1000], format!("/{}\0", call % paths).as_bytes()).ts +=
                30_000;
            story.exit(nr::ACCESS, 0);
        }
        assert_eq!(faults(&story), expected);
    }
}
