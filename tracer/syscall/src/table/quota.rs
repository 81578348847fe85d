//! Disk quotas.

use super::prelude::*;

calls! {
    quotactl(COMMAND, PATH, ID, ARGUMENT) [FILE];
    quotactl_fd(FD, COMMAND, ID, ARGUMENT) [DESC];
}

const COMMANDS: Names = names!("Q_???": Q_SYNC=0x800001 Q_QUOTAON=0x800002 Q_QUOTAOFF=0x800003
    Q_GETFMT=0x800004 Q_GETINFO=0x800005 Q_SETINFO=0x800006 Q_GETQUOTA=0x800007
    Q_SETQUOTA=0x800008 Q_GETNEXTQUOTA=0x800009 Q_XQUOTAON=0x5801 Q_XQUOTAOFF=0x5802
    Q_XGETQUOTA=0x5803 Q_XSETQLIM=0x5804 Q_XGETQSTAT=0x5805 Q_XQUOTARM=0x5806 Q_XQUOTASYNC=0x5807
    Q_XGETQSTATV=0x5808 Q_XGETNEXTQUOTA=0x5809);
const TYPES: Names = names!("???QUOTA": USRQUOTA=0 GRPQUOTA=1 PRJQUOTA=2);
const FORMAT: Arg = choice(&names!("QFMT_VFS_???" in libc: QFMT_VFS_OLD QFMT_VFS_V0 QFMT_OCFS2=3
    QFMT_VFS_V1));
const VALID: Names = names!("QIF_???": QIF_BLIMITS=1 QIF_SPACE=2 QIF_ILIMITS=4 QIF_INODES=8
    QIF_BTIME=16 QIF_ITIME=32);
const XFS_TYPES: Arg = flags(&names!("FS_???_QUOTA": FS_USER_QUOTA=1 FS_PROJ_QUOTA=2
    FS_GROUP_QUOTA=4));
const XFS_STATE: Arg = flags(&names!("FS_QUOTA_???": FS_QUOTA_UDQ_ACCT=1 FS_QUOTA_UDQ_ENFD=2
    FS_QUOTA_GDQ_ACCT=4 FS_QUOTA_GDQ_ENFD=8 FS_QUOTA_PDQ_ACCT=16 FS_QUOTA_PDQ_ENFD=32));

const COMMAND: Arg = value(|p, command| {
    p.either(
        |p| p.number(command as u32),
        |p| {
            p.text("QCMD(").choice(&COMMANDS, command as u32 >> 8).text(", ");
            p.choice(&TYPES, command as u8).text(")")
        },
    );
});

/// The name of the command, which the two calls take in different arguments.
fn command(p: &Printer) -> Option<&'static str> {
    let command = p.arg(usize::from(p.is_call(crate::nr::QUOTACTL_FD)));
    COMMANDS.get((command as u32 >> 8).into())
}

const ID: Arg = value(|p, id| match command(p) {
    Some("Q_QUOTAON") => p.format(&FORMAT, id).end(),
    Some(name) if !name.ends_with("QUOTA") && name != "Q_XSETQLIM" => p.omit(),
    _ => p.id(id as u32).end(),
});

const ARGUMENT: Arg = value(|p, addr| {
    let kind = match command(p) {
        Some("Q_QUOTAON") => PATH,
        Some("Q_GETFMT") => out(boxed(4, &FORMAT)),
        Some("Q_GETINFO") => out(record(GRACE)),
        Some("Q_SETINFO") => record(GRACE),
        Some("Q_GETQUOTA") => out(record(QUOTA)),
        Some("Q_SETQUOTA") => record(QUOTA),
        Some("Q_GETNEXTQUOTA") => out(record(NEXT_QUOTA)),
        Some("Q_XQUOTAON" | "Q_XQUOTAOFF") => boxed(4, &XFS_STATE),
        Some("Q_XQUOTARM") => boxed(4, &XFS_TYPES),
        Some("Q_XGETQUOTA" | "Q_XGETNEXTQUOTA") => out(record(XFS_QUOTA)),
        Some("Q_XSETQLIM") => record(XFS_QUOTA),
        Some("Q_XGETQSTAT" | "Q_XGETQSTATV") => out(record(XFS_STATUS)),
        Some(_) => UNUSED,
        None => PTR,
    };
    p.write(&kind, addr);
})
.needs(&[Need::loose(256), Need::loose(112).at_exit()]);

const GRACE: Fields = fields! {
    dqi_bgrace: u64, dqi_igrace: u64,
    dqi_flags: u32 = flags(&names!("DQF_???": DQF_ROOT_SQUASH=1 DQF_SYS_FILE=0x10000)),
    dqi_valid: u32 = flags(&names!("IIF_???": IIF_BGRACE=1 IIF_IGRACE=2 IIF_FLAGS=4)),
};
const NEXT_QUOTA: Fields = fields! {
    dqb_bhardlimit: u64, dqb_bsoftlimit: u64, dqb_curspace: u64, dqb_ihardlimit: u64,
    dqb_isoftlimit: u64, dqb_curinodes: u64, dqb_btime: u64 => Unabridged, dqb_itime: u64 => Unabridged,
    dqb_valid: u32 = flags(&VALID) => Unabridged, dqb_id: u32,
};
const QUOTA: Fields = NEXT_QUOTA.split_at(NEXT_QUOTA.len() - 1).0;
const XFS_QUOTA: Fields = fields! {
    d_version: i8, d_flags: u8 = XFS_TYPES, d_fieldmask: u16 = HEX, d_id: u32, d_blk_hardlimit: u64,
    d_blk_softlimit: u64, d_ino_hardlimit: u64, d_ino_softlimit: u64, d_bcount: u64, d_icount: u64,
    timers: [u64; 6] = merged(show!(|p, s| p.members(XFS_TIMERS, s))) => Unabridged,
};
const XFS_TIMERS: Fields = fields! {
    d_itimer: i32, d_btimer: i32, d_iwarns: u16, d_bwarns: u16, _: u32, d_rtb_hardlimit: u64,
    d_rtb_softlimit: u64, d_rtbcount: u64, d_rtbtimer: i32, d_rtbwarns: u16,
};
const XFS_STATUS: Fields = fields! { qs_version: i8, qs_flags: u16 = XFS_STATE => Unabridged };
