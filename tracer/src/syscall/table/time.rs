//! Clocks, sleeps and timers.

use linux_raw_sys::general::*;

use super::prelude::*;
use crate::syscall::errno::Outcome;
use crate::syscall::siginfo::clock_ticks;

calls! {
    nanosleep(TIMESPEC, REMAINING);
    clock_nanosleep(CLOCK, flags(&TIMER), TIMESPEC, REMAINING_IF_RELATIVE);
    clock_gettime(CLOCK, out(TIMESPEC));
    clock_getres(CLOCK, out(TIMESPEC));
    clock_settime(CLOCK, TIMESPEC);
    gettimeofday(out(TIMEVAL), out(TIMEZONE));
    settimeofday(TIMEVAL, TIMEZONE);
    time(SECONDS_OUT) -> SECONDS;
    times(CPU_TIMES);
    alarm(UINT);
    getitimer(choice(&ITIMERS), out(ITIMERVAL));
    setitimer(choice(&ITIMERS), ITIMERVAL, out(ITIMERVAL));
    timer_create(CLOCK, SIGEVENT, out(INT_PTR));
    timer_settime(INT, flags(&TIMER), ITIMERSPEC, out(ITIMERSPEC));
    timer_gettime(INT, out(ITIMERSPEC));
    timer_getoverrun(INT);
    timer_delete(INT);
    timerfd_create(CLOCK, flags(&TIMERFD)) -> FD [DESC];
    timerfd_settime(FD, flags(&TIMERFD), ITIMERSPEC, out(ITIMERSPEC)) [DESC];
    timerfd_gettime(FD, out(ITIMERSPEC)) [DESC];
    utime(PATH, FILE_SECONDS) [FILE];
    utimes(PATH, FILE_TIMEVALS) [FILE];
    futimesat(DIRFD, PATH, FILE_TIMEVALS) [DESC FILE];
    utimensat(DIRFD, PATH, FILE_TIMESPECS, super::file::AT_FLAGS) [DESC FILE];
}

pub const CLOCK: Arg = choice(&names!("CLOCK_???": CLOCK_REALTIME CLOCK_MONOTONIC
    CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE
    CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_REALTIME_ALARM CLOCK_BOOTTIME_ALARM CLOCK_SGI_CYCLE
    CLOCK_TAI));
const TIMER: Names = names!("TIMER_???": TIMER_ABSTIME);
const ITIMERS: Names = names!("ITIMER_???": ITIMER_REAL ITIMER_VIRTUAL ITIMER_PROF);
const TIMERFD: Names = names!("TFD_???": TFD_TIMER_ABSTIME TFD_TIMER_CANCEL_ON_SET TFD_CLOEXEC
    TFD_NONBLOCK);
const NOTIFY: Names = names!("SIGEV_???": SIGEV_SIGNAL SIGEV_NONE SIGEV_THREAD SIGEV_THREAD_ID);
const SPECIAL_TIMES: Names = names!("": UTIME_NOW UTIME_OMIT);

pub const TIMESPEC: Arg = pointer_to(16, nanoseconds);
pub const TIMEVAL: Arg = pointer_to(16, microseconds);
const ITIMERSPEC: Arg = pointer_to(32, |p, s| interval(p, s, nanoseconds));
const ITIMERVAL: Arg = pointer_to(32, |p, s| interval(p, s, microseconds));

pub fn nanoseconds(p: &mut Printer, s: Bytes) {
    p.text("{tv_sec=").number(s.i64(0)).text(", tv_nsec=").number(s.u64(8)).text("}");
}

pub fn microseconds(p: &mut Printer, s: Bytes) {
    p.text("{tv_sec=").number(s.i64(0)).text(", tv_usec=").number(s.u64(8)).text("}");
}

fn interval(p: &mut Printer, s: Bytes, time: WriteStruct) {
    time(p.text("{it_interval="), s);
    time(p.text(", it_value="), s.skip(16));
    p.text("}");
}

const TIMEZONE: Arg = pointer_to(8, |p, s| {
    p.text("{tz_minuteswest=").number(s.i32(0)).text(", tz_dsttime=").number(s.i32(4)).text("}");
});

fn interrupted(p: &Printer) -> bool {
    matches!(p.outcome(), Some(Outcome::Restart(_)))
}

const REMAINING: Arg =
    out_always(value(show!(|p, addr| p.format_if(interrupted(p), &TIMESPEC, addr))))
        .needs(&[Need::fixed(16)]);
const REMAINING_IF_RELATIVE: Arg = out_always(value(|p, addr| {
    p.format_if(interrupted(p) && p.arg(1) as u32 == 0, &TIMESPEC, addr);
}))
.needs(REMAINING.needs);

const SIGEVENT: Arg = pointer_to(64, |p, s| {
    p.text("{");
    if s.u64(0) != 0 {
        p.text("sigev_value={sival_int=").number(s.i32(0));
        p.text(", sival_ptr=").address(s.u64(0)).text("}, ");
    }
    let notify = s.u32(12);
    p.text("sigev_signo=");
    match notify {
        SIGEV_SIGNAL | SIGEV_THREAD | SIGEV_THREAD_ID => p.signal(s.i32(8)),
        _ => p.number(s.u32(8)),
    };
    p.text(", sigev_notify=").choice(&NOTIFY, notify);
    if notify == SIGEV_THREAD_ID {
        p.text(", sigev_notify_thread_id=").number(s.i32(16));
    } else if notify == SIGEV_THREAD {
        p.text(", sigev_notify_function=").address(s.u64(16));
        p.text(", sigev_notify_attributes=").address(s.u64(24));
    }
    p.text("}");
});

// These two calls return more than an int holds, so a plan cannot tell that they succeeded.
const CPU_TIMES: Arg = out_always(value(|p, addr| {
    const TMS: Arg = pointer_to(32, |p, s| {
        let labels = ["{tms_utime=", ", tms_stime=", ", tms_cutime=", ", tms_cstime="];
        for (label, ticks) in labels.into_iter().zip(s.words::<4>()) {
            clock_ticks(p.text(label), ticks);
        }
        p.text("}");
    });
    p.format_if(p.succeeded(), &TMS, addr);
}))
.needs(&[Need::fixed(32)]);
const SECONDS_OUT: Arg = out_always(value(|p, addr| {
    const STORED: Arg = pointer_to(8, show!(|p, s| seconds(p.text("["), s.i64(0)).text("]")));
    p.format_if(p.succeeded(), &STORED, addr);
}))
.needs(&[Need::fixed(8)]);

const SECONDS: Arg = value(|p, now| date(p.number(now), (now as i64, 0, 0), [" (", ")"]));

const FILE_SECONDS: Arg = pointer_to(16, |p, s| {
    seconds(p.text("{actime="), s.i64(0));
    seconds(p.text(", modtime="), s.i64(8)).text("}");
});
const FILE_TIMEVALS: Arg = pointer_to(32, |p, s| {
    p.elements(s, (2, 16), |p, time| {
        microseconds(p, time);
        date(p, (time.i64(0), time.u64(8), 6), COMMENT);
    });
});
const FILE_TIMESPECS: Arg = pointer_to(32, |p, s| {
    p.elements(s, (2, 16), |p, time| match SPECIAL_TIMES.get(time.u64(8)) {
        Some(name) => p.text(name).end(),
        None => {
            nanoseconds(p, time);
            date(p, (time.i64(0), time.u64(8), 9), COMMENT);
        }
    });
});

const COMMENT: [&str; 2] = [" /* ", " */"];

fn seconds<'p, 'a>(p: &'p mut Printer<'a>, seconds: i64) -> &'p mut Printer<'a> {
    date(p.number(seconds), (seconds, 0, 0), COMMENT);
    p
}

/// The local date of a time whose `fraction` has this many `places`, unless it is zero or invalid.
fn date(p: &mut Printer, (seconds, fraction, places): (i64, u64, u32), [open, close]: [&str; 2]) {
    use std::fmt::Write;

    if (seconds, fraction) == (0, 0) || fraction >= 10u64.pow(places) {
        return;
    }
    // SAFETY: all zeroes are a valid `tm`.
    let mut tm: libc::tm = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals.
    if unsafe { libc::localtime_r(&seconds, &mut tm) }.is_null() {
        return;
    }
    let out = p.text(open).buffer();
    let _ = write!(out, "{}-{:02}-{:02}", i64::from(tm.tm_year) + 1900, tm.tm_mon + 1, tm.tm_mday);
    let _ = write!(out, "T{:02}:{:02}:{:02}", tm.tm_hour, tm.tm_min, tm.tm_sec);
    if fraction != 0 {
        let _ = write!(out, ".{fraction:0width$}", width = places as usize);
    }
    let minutes_east = tm.tm_gmtoff / 60;
    let _ = write!(out, "{:+05}{close}", minutes_east / 60 * 100 + minutes_east % 60);
}
