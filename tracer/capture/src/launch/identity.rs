//! Whom the command runs as. `sudo tracer CMD` asks for privileges for the tracer, not for CMD.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Uid, User, getgrouplist, setgroups, setresgid, setresuid};

#[derive(Clone, Debug)]
pub struct Identity {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
}

impl Identity {
    /// The user who ran sudo, if that is how we came to be root.
    pub fn behind_sudo() -> Option<Self> {
        let id = |variable| std::env::var(variable).ok()?.parse().ok();
        let (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        (Uid::effective().is_root() && !uid.is_root()).then(|| Self::with_groups(uid, gid))
    }

    /// The identity for a user's name, or for `UID:GID`.
    pub fn named(name: &str) -> Result<Self> {
        ensure!(
            Uid::effective().is_root(),
            "only root can run a command as another user; use sudo, or drop -u"
        );
        if let Some((Ok(uid), Ok(gid))) =
            name.split_once(':').map(|(uid, gid)| (uid.parse(), gid.parse()))
        {
            return Ok(Self::with_groups(Uid::from_raw(uid), Gid::from_raw(gid)));
        }
        let user = User::from_name(name).ok().flatten();
        let user = user.with_context(|| {
            format!("there is no user {name:?}; give -u a user's name or UID:GID")
        })?;
        Ok(Self::with_groups(user.uid, user.gid))
    }

    fn with_groups(uid: Uid, gid: Gid) -> Self {
        let name = User::from_uid(uid).ok().flatten().and_then(|user| CString::new(user.name).ok());
        let groups = name.and_then(|name| getgrouplist(&name, gid).ok());
        Self { uid, gid, groups: groups.unwrap_or_else(|| vec![gid]) }
    }

    pub(super) fn assume(&self) -> nix::Result<()> {
        setgroups(&self.groups)?;
        setresgid(self.gid, self.gid, self.gid)?;
        setresuid(self.uid, self.uid, self.uid)
    }
}
