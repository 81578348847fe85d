//! Calls that the kernel has dropped or never had. Their arguments have no meaning to give them.

use super::prelude::*;

calls! {
    sysfs(HEX, HEX, HEX);
    create_module(HEX, HEX);
    get_kernel_syms(HEX);
    query_module(HEX, HEX, HEX, HEX, HEX);
    nfsservctl(HEX, HEX, HEX);
    getpmsg(HEX, HEX, HEX, HEX, HEX) [NETWORK];
    putpmsg(HEX, HEX, HEX, HEX, HEX) [NETWORK];
    afs_syscall(HEX, HEX, HEX, HEX, HEX);
    tuxcall(HEX, HEX, HEX);
    security(HEX, HEX, HEX);
    epoll_ctl_old(HEX, HEX, HEX, HEX);
    epoll_wait_old(HEX, HEX, HEX, HEX);
    vserver(HEX, HEX, HEX, HEX, HEX);
}
