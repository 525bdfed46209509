//! `user`: giving up root.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::Path;

use nix::unistd::{User, getegid, geteuid, setegid, seteuid, setgid, setuid};

use crate::exit::{Code, Exit};

pub(crate) struct Account(User);

/// Root's group, to go back to.
pub(crate) struct Trial(nix::unistd::Gid);

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = seteuid(0.into()).and_then(|()| setegid(self.0));
    }
}

fn refuse(reason: &str) -> Exit {
    Code::Config.because(format!("option `user`: {reason}"))
}

impl Account {
    pub(crate) fn find(name: &str) -> Result<Self, Exit> {
        let user = User::from_name(name).map_err(io::Error::from)?;
        user.map(Self).ok_or_else(|| refuse("this host has no such user"))
    }

    /// `None` if the process has this user already, and also for root, which is Salt's default.
    pub(super) fn other_than_ours(name: &str) -> Result<Option<Self>, Exit> {
        match Self::find(name)?.0 {
            user if user.uid == geteuid() || user.uid.is_root() => Ok(None),
            user if geteuid().is_root() => Ok(Some(Self(user))),
            _ => Err(refuse("start saltd as that user, or as root")),
        }
    }

    /// Makes a folder of the user's, unless there is one. What exists keeps its owner: the user may
    /// have put links there.
    pub(super) fn provide(&self, folder: &Path, mode: u32) -> Result<(), String> {
        let create = || {
            let mut builder = DirBuilder::new();
            builder.mode(0o755).recursive(true).create(folder.parent().unwrap_or(folder))?;
            match builder.mode(mode).recursive(false).create(folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                created => created.and_then(|()| {
                    lchown(folder, Some(self.0.uid.into()), Some(self.0.gid.into()))
                }),
            }
        };
        create().map_err(|error| {
            format!("cannot make {} for the user {}: {error}", folder.display(), self.0.name)
        })
    }

    /// Takes the user's rights until the guard is dropped, to see what the service would see. It
    /// changes nothing unless this process is root.
    pub(crate) fn try_out(&self) -> io::Result<Option<Trial>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let trial = Trial(getegid());
        self.take_groups()?;
        setegid(self.0.gid).and_then(|()| seteuid(self.0.uid))?;
        Ok(Some(trial))
    }

    /// There is no way back.
    pub(super) fn assume(self) -> Result<(), String> {
        let User { name, uid, gid, .. } = &self.0;
        let changed =
            self.take_groups().and_then(|()| Ok(setgid(*gid).and_then(|()| setuid(*uid))?));
        changed.map_err(|error| format!("cannot become the user {name}: {error}"))
    }

    #[cfg(not(target_vendor = "apple"))]
    fn take_groups(&self) -> io::Result<()> {
        Ok(nix::unistd::initgroups(&std::ffi::CString::new(&*self.0.name)?, self.0.gid)?)
    }

    /// To keep root's groups would be unsafe.
    #[cfg(target_vendor = "apple")]
    fn take_groups(&self) -> io::Result<()> {
        Err(io::Error::other("on this system, start saltd as that user"))
    }
}
