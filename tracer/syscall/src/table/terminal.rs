//! The structs of the `ioctl`s for terminals.

use linux_raw_sys::general::*;

use super::prelude::*;

pub const QUEUES: Names = names!("TC???": TCIFLUSH TCOFLUSH TCIOFLUSH);
pub const FLOW: Names = names!("TC???": TCOOFF TCOON TCIOFF TCION);
pub const MODEM_LINES: Arg = boxed(
    4,
    &flags(&names!("TIOCM_???": TIOCM_LE TIOCM_DTR TIOCM_RTS TIOCM_ST
    TIOCM_SR TIOCM_CTS TIOCM_CAR TIOCM_RNG TIOCM_DSR TIOCM_OUT1 TIOCM_OUT2 TIOCM_LOOP)),
);
const DISCIPLINES: Names = names!("N_???": N_TTY=0 N_SLIP=1 N_MOUSE=2 N_PPP=3);
const CHARACTERS: Names = names!("": VINTR VQUIT VERASE VKILL VEOF VTIME VMIN VSWTC VSTART VSTOP VSUSP VEOL
    VREPRINT VDISCARD VWERASE VLNEXT VEOL2);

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

pub const TERMIOS: Arg = abridged(16, 36, |p, s| {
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
    flags_or_nothing(p.text(", c_lflag="), &LOCAL, local);
    if s.0.len() == 16 {
        return p.text(", ...}").end();
    }
    p.text(", c_line=").choice(&DISCIPLINES, s.at::<u8>(16)).text(", c_cc=[");
    p.join(", ", (0..).zip(s.skip(17).0), |p, (index, &character)| {
        p.text("[").numbered(&CHARACTERS, index).text("]=").hex(character);
    });
    p.text("]}");
});

fn flags_or_nothing<'p, T: Text>(p: &'p mut T, names: &Names, bits: u32) -> &'p mut T {
    if bits == 0 { p } else { p.flags(names, bits) }
}

pub const WINDOW: Arg = pointer_to(8, |p, s| {
    p.text("{ws_row=").number(s.u16(0)).text(", ws_col=").number(s.u16(2));
    p.text(", ws_xpixel=").number(s.u16(4)).text(", ws_ypixel=").number(s.u16(6)).text("}");
});
