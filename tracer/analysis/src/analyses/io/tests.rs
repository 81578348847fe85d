use crate::findings::testing::*;

#[test]
fn small_writes_count_only_where_a_buffer_could_have_merged_them() {
    let kinds_with = |bytes: u64, between: &dyn Fn(&mut Story)| {
        let mut story = Story::new();
        for _ in 0..6000 {
            story.enter(nr::WRITE, &[1, 0, bytes], &[]).after(5000).exit(nr::WRITE, bytes as i64);
            between(&mut story);
        }
        faults(&story)
    };
    assert_eq!(kinds_with(8, &|_| {}), ["small-io"]);
    assert_eq!(kinds_with(4096, &|_| {}), NONE);
    assert_eq!(kinds_with(8, &|story| _ = story.call(nr::READ, &[1, 0, 4096], 8)), NONE);
    assert_eq!(kinds_with(8, &|story| _ = story.call(nr::LSEEK, &[1], 0)), NONE);
    assert_eq!(kinds_with(8, &|story| _ = story.after(SECOND / 100)), NONE);
}

#[test]
fn polls_between_pieces_of_real_work_are_no_spinning() {
    for (work, expected) in [(1000, &["spinning"][..]), (100_000, &[])] {
        let mut story = Story::new();
        for _ in 0..30_000 {
            story.call(nr::EPOLL_WAIT, &[3], 0).after(work);
        }
        assert_eq!(faults(&story), expected);
    }
}

#[test]
fn descriptors_that_have_run_out_are_a_leak_though_they_rise_no_more() {
    let mut story = Story::new();
    for fd in 3..64 {
        story.call(nr::OPENAT, &[], fd);
    }
    assert_eq!(faults(story.after(10 * SECOND)), NONE);
    story.call(nr::OPENAT, &[], -libc::EMFILE as u64);
    assert_eq!(faults(&story), ["descriptor-leak"]);
}

#[test]
fn descriptors_that_pile_up_leak_and_those_that_are_closed_again_do_not() {
    for (closes, expected) in [(false, &["descriptor-leak"][..]), (true, NONE)] {
        let mut story = Story::new();
        for fd in 3..200 {
            story.call(nr::OPENAT, &[], fd).after(10 * MILLISECOND);
            if closes {
                story.call(nr::CLOSE, &[fd], 0);
            }
        }
        assert_eq!(faults(&story), expected);
    }
}
