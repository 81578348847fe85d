//! `ioctl`, with the requests for terminals and for any file. Others are split into their fields.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;

use super::prelude::*;

calls! {
    ioctl(FD, REQUEST, HEX) [DESC] or OPERATIONS;
}

const OPERATIONS: Cases = cases! {
    arg 1 & u32::MAX;
    TCGETS => (FD, REQUEST, out(TERMIOS));
    TCSETS | TCSETSW | TCSETSF => (FD, REQUEST, TERMIOS);
    TIOCGWINSZ => (FD, REQUEST, out(WINDOW));
    TIOCSWINSZ => (FD, REQUEST, WINDOW);
    FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCGPTN => (FD, REQUEST, out(INT_PTR));
    FIONBIO | FIOASYNC | TIOCSPGRP | TIOCSPTLCK => (FD, REQUEST, INT_PTR);
    TCSBRK | TIOCSCTTY => (FD, REQUEST, INT);
    FICLONE => (FD, REQUEST, INT);
    TCFLSH => (FD, REQUEST, value(show!(|p, v| p.choice(&QUEUES, v))));
    FIOCLEX | FIONCLEX | TIOCNOTTY | TIOCEXCL | TIOCNXCL => (FD, REQUEST);
};

const REQUESTS: Names = names!("": TCGETS TCSETS TCSETSW TCSETSF TIOCGWINSZ TIOCSWINSZ FIONREAD
    TIOCOUTQ TIOCGPGRP TIOCGSID TIOCGPTN FIONBIO FIOASYNC TIOCSPGRP TIOCSPTLCK TCSBRK TIOCSCTTY
    TCFLSH FIOCLEX FIONCLEX TIOCNOTTY TIOCEXCL TIOCNXCL TIOCGPTPEER TCGETS2 TCSETS2 TCSETSW2 TCSETSF2
    FICLONE);
/// Some drivers' requests have the same numbers.
const ALIASES: Names = names!("": SNDCTL_TMR_START=0x5402 SNDCTL_TMR_STOP=0x5403 SNDCTL_TMR_CONTINUE=0x5404
    BTRFS_IOC_CLONE=0x4004_9409);
const DIRECTIONS: Names = names!("": _IOC_NONE _IOC_READ _IOC_WRITE);
const QUEUES: Names = names!("TC???": TCIFLUSH TCOFLUSH TCIOFLUSH);

const INPUT: Names = names!("": IGNBRK BRKINT IGNPAR PARMRK INPCK ISTRIP INLCR IGNCR ICRNL IUCLC
    IXON IXANY IXOFF IMAXBEL IUTF8);
const OUTPUT: Names = names!("": OPOST OLCUC ONLCR OCRNL ONOCR ONLRET OFILL OFDEL);
const DELAYS: [(u32, Names); 6] = [
    (NLDLY, names!("": NL0 NL1)),
    (CRDLY, names!("": CR0 CR1 CR2 CR3)),
    (TABDLY, names!("": TAB0 TAB1 TAB2 XTABS)),
    (BSDLY, names!("": BS0 BS1)),
    (VTDLY, names!("": VT0 VT1)),
    (FFDLY, names!("": FF0 FF1)),
];
const SPEEDS: Names = names!("": B0 B50 B75 B110 B134 B150 B200 B300 B600 B1200 B1800 B2400 B4800
    B9600 B19200 B38400 BOTHER B57600 B115200 B230400 B460800 B500000 B576000 B921600 B1000000
    B1152000 B1500000 B2000000 B2500000 B3000000 B3500000 B4000000);
const SIZES: Names = names!("": CS5 CS6 CS7 CS8);
const CONTROL: Names = names!("": CSTOPB CREAD PARENB PARODD HUPCL CLOCAL CMSPAR CRTSCTS);
const LOCAL: Names = names!("": ISIG ICANON XCASE ECHO ECHOE ECHOK ECHONL NOFLSH IEXTEN ECHOCTL
    ECHOPRT ECHOKE FLUSHO PENDIN TOSTOP EXTPROC);

const REQUEST: Arg = value(|p, value| {
    let request = u64::from(value as u32);
    if let Some(alias) = ALIASES.get(request) {
        p.text(alias).text(" or ");
    }
    if let Some(name) = REQUESTS.get(request) {
        return p.text(name).end();
    }
    p.text("_IOC(").flags(&DIRECTIONS, request >> 30);
    for field in [request >> 8 & 0xff, request & 0xff, request >> 16 & 0x3fff] {
        p.text(", ").hex(field);
    }
    p.text(")");
});

const TERMIOS: Arg = pointer_to(16, |p, s| {
    let [input, mut output, control, local] = s.at::<[u32; 4]>(0);
    flags_or_nothing(p.text("{c_iflag="), &INPUT, input).text(", c_oflag=");
    for (mask, names) in &DELAYS {
        p.choice(names, output & mask).text("|");
        output &= !mask;
    }
    flags_or_nothing(p, &OUTPUT, output)
        .text(", c_cflag=")
        .choice(&SPEEDS, control & CBAUD)
        .text("|");
    if control & CIBAUD != 0 {
        p.choice(&SPEEDS, (control & CIBAUD) >> IBSHIFT).text("<<IBSHIFT|");
    }
    p.choice(&SIZES, control & CSIZE).text("|");
    flags_or_nothing(p, &CONTROL, control & !(CBAUD | CIBAUD | CSIZE));
    flags_or_nothing(p.text(", c_lflag="), &LOCAL, local).text(", ...}");
});

fn flags_or_nothing<'p, T: Text>(p: &'p mut T, names: &Names, bits: u32) -> &'p mut T {
    if bits == 0 { p } else { p.flags(names, bits) }
}

const WINDOW: Arg = pointer_to(8, |p, s| {
    p.text("{ws_row=").number(s.u16(0)).text(", ws_col=").number(s.u16(2));
    p.text(", ws_xpixel=").number(s.u16(4)).text(", ws_ypixel=").number(s.u16(6)).text("}");
});
