//! A daemon runs for weeks, so its memory has to stay level.

use super::*;

const MIB: u64 = 1 << 20;

impl Daemon {
    /// What the kernel charges for its maps and programs.
    fn kernel_bytes(&self) -> u64 {
        let infos = fs::read_dir(format!("/proc/{}/fdinfo", self.process.pid())).unwrap().flatten();
        let infos = infos.filter_map(|info| fs::read_to_string(info.path()).ok());
        let field = |info: &str, key| {
            info.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
        };
        let maps: std::collections::HashMap<_, _> = infos
            .filter_map(|info| field(&info, "map_id:").zip(field(&info, "memlock:")))
            .collect();
        maps.values().sum()
    }
}

#[test]
fn an_idle_daemon_keeps_one_set_of_probes() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let idle = daemon.kernel_bytes();
    assert!((8 * MIB..48 * MIB).contains(&idle), "{idle}");
    let mut clients = [daemon.client(ALICE, "a"), daemon.client(BOB, "b")];
    assert!(daemon.kernel_bytes() > idle * 3 / 2);
    assert_eq!(clients.each_mut().map(finish), [Some(0); 2]);
    until("the spare set to go", || daemon.kernel_bytes() < idle * 5 / 4);
}

#[test]
fn what_was_read_of_an_old_release_of_the_workload_is_let_go() {
    require!(ebpf);
    let (folder, program) = (open_folder(), fixture("tokio_tasks"));
    let deploy = format!("rm -f app; cp {} app; sleep 0.05; ./app yields 20000", program.display());
    let script = format!("while read line; do {deploy} >/dev/null; echo $line; done");
    fs::write(folder.path().join("script"), script).unwrap();
    let mut daemon = Daemon::start_in(folder, "--light --findings-window 1s sh script");
    let pid = daemon.process.pid();
    let mut deploy = |times| (0..times).for_each(|_| echo(&mut daemon.process, "deployed"));
    deploy(2);
    let before = process::anonymous_kib(pid);
    deploy(12);
    until("its memory to fall again", || process::anonymous_kib(pid) < before + 8 * 1024);
}
