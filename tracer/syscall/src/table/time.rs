//! Clocks, sleeps and timers.

use linux_raw_sys::general::*;

use super::prelude::*;
use crate::errno::Outcome;
use crate::siginfo::clock_ticks;

calls! {
    nanosleep(TIMESPEC, REMAINING);
    clock_nanosleep(CLOCK, flags(&TIMER), TIMESPEC, REMAINING_IF_RELATIVE);
    clock_gettime(CLOCK, out(TIMESPEC)) [CLOCK];
    clock_getres(CLOCK, out(TIMESPEC)) [CLOCK];
    clock_settime(CLOCK, TIMESPEC) [CLOCK];
    gettimeofday(out(TIMEVAL), out(TIMEZONE)) [CLOCK];
    settimeofday(TIMEVAL, TIMEZONE) [CLOCK];
    time(SECONDS_OUT) -> SECONDS [CLOCK];
    adjtimex(out(ADJUSTMENT)) -> CLOCK_STATE [CLOCK];
    clock_adjtime(CLOCK, out(ADJUSTMENT)) -> CLOCK_STATE [CLOCK];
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

pub const TIMESPEC: Arg = pointer_to(16, nanoseconds).public(Public::Numbers);
pub const TIMEVAL: Arg = pointer_to(16, microseconds).public(Public::Numbers);
const ITIMERSPEC: Arg = pointer_to(32, |p, s| interval(p, s, nanoseconds)).public(Public::Numbers);
const ITIMERVAL: Arg = pointer_to(32, |p, s| interval(p, s, microseconds)).public(Public::Numbers);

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

const MODES: Names = names!("ADJ_???": ADJ_OFFSET_SS_READ=0xa001 ADJ_OFFSET_SINGLESHOT=0x8001
    ADJ_OFFSET=1 ADJ_FREQUENCY=2 ADJ_MAXERROR=4 ADJ_ESTERROR=8 ADJ_STATUS=16 ADJ_TIMECONST=32
    ADJ_TAI=128 ADJ_SETOFFSET=0x100 ADJ_MICRO=0x1000 ADJ_NANO=0x2000 ADJ_TICK=0x4000);
const STATUS: Names = names!("STA_???": STA_PLL=1 STA_PPSFREQ=2 STA_PPSTIME=4 STA_FLL=8
    STA_INS=16 STA_DEL=32 STA_UNSYNC=64 STA_FREQHOLD=128 STA_PPSSIGNAL=0x100 STA_PPSJITTER=0x200
    STA_PPSWANDER=0x400 STA_PPSERROR=0x800 STA_CLOCKERR=0x1000 STA_NANO=0x2000 STA_MODE=0x4000
    STA_CLK=0x8000);
const STATES: Names = names!("": TIME_OK=0 TIME_INS=1 TIME_DEL=2 TIME_OOP=3 TIME_WAIT=4
    TIME_ERROR=5);

const CLOCK_STATE: Arg = value(show!(|p, state| p.named_result(&STATES, state)));
const ADJUSTMENT: Arg = record(fields! {
    modes: u32 = flags(&MODES), offset: i64, freq: i64, maxerror: i64, esterror: i64,
    status: u32 = flags(&STATUS), constant: i64, precision: i64, tolerance: i64,
    time: [u64; 2] = inline(microseconds), tick: i64, ppsfreq: i64, jitter: i64, shift: i32,
    stabil: i64, jitcnt: i64, calcnt: i64, errcnt: i64, stbcnt: i64, tai: i32,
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

pub const SIGEVENT: Arg = pointer_to(64, |p, s| {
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
        p.text(", sigev_notify_thread_id=").task(s.i32(16));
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
        Some(name) => {
            const NUMBERS: Fields = fields! { tv_sec: i64, tv_nsec: u64 };
            p.either(|p| p.record(NUMBERS, time), |p| p.text(name));
        }
        None => {
            nanoseconds(p, time);
            date_comment(p, time.i64(0), time.u64(8));
        }
    });
});

const COMMENT: [&str; 2] = [" /* ", " */"];

pub fn date_comment(p: &mut Printer, seconds: i64, nanos: u64) {
    date(p, (seconds, nanos, 9), COMMENT);
}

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
