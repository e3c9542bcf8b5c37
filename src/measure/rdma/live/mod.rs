//! The part that needs libibverbs: who this process is among its peers, and starting the others.

mod control;
mod cuda;
mod gpu_direct;
mod leader;
mod messages;
mod plan;
mod rails;
mod verbs;
mod worker;

use std::io::Write;
use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::settings::IbSettings;
use super::{ClassFlags, RdmaOptions};
use crate::base::error::{Error, Result};
use crate::base::units::Bytes;
use crate::measure::AtomicFile;
use crate::measure::folder::trouble;
use crate::measure::process::{Running, for_a_shell};
use crate::measure::{Session, host_name, plain_hosts};
use control::Invitation;

const MAX_PEERS: usize = 64;
const LARGEST: Bytes = Bytes::mib(1024);
const TOKEN: &str = "RAILCAST_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// Where a launcher's tasks find their leader, in the folder of results.
const MEETING: &str = ".meeting";

/// This task's rank and the number of tasks, under mpirun or srun.
fn launched() -> Option<(usize, usize)> {
    let number = |name: &str| std::env::var(name).ok()?.parse().ok();
    let names = [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ];
    names
        .into_iter()
        .find_map(|(rank, count)| number(rank).zip(number(count)))
        .filter(|&(_, count)| count > 1)
}

fn given_token(options: &RdmaOptions) -> Result<Option<String>> {
    let token = if options.token_on_stdin {
        std::io::stdin().lines().next().and_then(|line| line.ok())
    } else {
        std::env::var(TOKEN).ok()
    };
    match token {
        Some(token) if token.len() < SHORTEST_TOKEN => {
            Err(Error::bad_input(format!("{TOKEN} must have {SHORTEST_TOKEN} characters or more")))
        }
        token => Ok(token),
    }
}

impl RdmaOptions {
    /// The leader's settings, and then this shell's.
    fn stated_settings(&self) -> impl Iterator<Item = String> {
        let shell = std::env::vars_os()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()));
        self.settings.iter().cloned().chain(shell).filter(|setting| setting.starts_with("NCCL_IB_"))
    }

    /// NCCL reads its two files for whatever the shell does not set.
    fn ib_settings(&self) -> IbSettings {
        let named =
            std::env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = named.or(std::env::home_dir().map(|home| home.join(".nccl.conf")));
        let files = own
            .into_iter()
            .chain(["/etc/nccl.conf".into()])
            .filter_map(|path| std::fs::read_to_string(path).ok());
        IbSettings::of(
            self.stated_settings()
                .chain(files.flat_map(|text| Vec::from_iter(text.lines().map(String::from)))),
        )
    }
}

pub fn measure(options: &RdmaOptions, session: &mut Session) -> Result<()> {
    if options.first.0 == 0 || options.first > options.last || options.last > LARGEST {
        return Err(Error::bad_input(format!(
            "sizes must rise from 1 B to at most the limit of {LARGEST}"
        )));
    } else if options.sample * 2 > options.timeout {
        return Err(Error::bad_input("--timeout must be at least twice --sample"));
    }
    let ports = rails::choose(options, &mut session.done.missing)?;
    let token = given_token(options)?;
    let meeting = session.folder.path().join(MEETING);
    if !options.gpus.is_empty() {
        session
            .done
            .missing
            .push("a check of GPUDirect RDMA, which has never run on hardware".into());
    }
    let rank = launched().map_or(usize::from(options.leader.is_some()), |(rank, _)| rank);
    if rank == 0 {
        return lead(options, ports, token, &meeting, session);
    }
    let given = options.leader.clone().map(|host| {
        let token = token.ok_or_else(|| {
            Error::bad_input(format!("set {TOKEN} to the token that the leader has"))
        })?;
        Ok::<_, Error>(Invitation { host, port: options.port, token })
    });
    let given = given.transpose()?;
    let posted = || {
        // NFS remembers that a file was missing, until its folder is opened again.
        meeting
            .ancestors()
            .skip(1)
            .take(2)
            .for_each(|folder| _ = Path::new(".").join(folder).read_dir());
        serde_json::from_slice(&std::fs::read(&meeting).ok()?).ok()
    };
    worker::follow(
        control::join(|| given.clone().or_else(posted), given.is_none(), options.timeout)?,
        rank,
        ports,
        options,
    )
}

fn lead(
    options: &RdmaOptions,
    ports: Vec<rails::LiveRail>,
    token: Option<String>,
    meeting: &Path,
    session: &mut Session,
) -> Result<()> {
    let hosts = plain_hosts(&options.hosts)?;
    let class = ports[0].class;
    if !ports[0].is_infiniband && class.tclass == 0 {
        (session.tell)(
            "note: RoCE is tested in traffic class 0; if the lossless class is another, set NCCL_IB_TC or --tclass",
        );
    }
    let peers = options
        .peers
        .or((!hosts.is_empty()).then_some(hosts.len()))
        .or(launched().map(|(_, count)| count))
        .unwrap_or(2);
    if !(2..=MAX_PEERS).contains(&peers) {
        return Err(Error::bad_input(format!("it takes from 2 peers to the limit of {MAX_PEERS}")));
    }
    let bound = TcpListener::bind((options.listen, options.port))
        .and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
    let (port, listener) = bound.map_err(|error| {
        Error::failed(format!(
            "cannot listen on port {}: {error}; --port gives another",
            options.port
        ))
    })?;
    let host = if options.listen.is_unspecified() {
        hosts.first().cloned().unwrap_or_else(host_name)
    } else {
        options.listen.to_string()
    };
    let shown = if token.is_some() { "...".into() } else { hex::encode(control::secret()) };
    let invitation = Invitation { host, port, token: token.unwrap_or(shown.clone()) };
    let _posted = launched()
        .filter(|_| options.leader.is_none())
        .map(|_| post(&invitation, meeting).map_err(|error| trouble(meeting, error)))
        .transpose()?;
    let _started = hosts
        .iter()
        .skip(1)
        .map(|host| start_by_ssh(host, &invitation, options))
        .collect::<Result<Vec<_>>>()?;
    if hosts.is_empty() && launched().is_none() {
        (session.tell)(&format!(
            "waiting; on each other peer run: {TOKEN}={shown} railcast measure rdma --leader {} --port {port}",
            invitation.host
        ));
    }
    // The leader's own traffic is a peer's like any other.
    let here =
        if options.listen.is_unspecified() { IpAddr::from([127, 0, 0, 1]) } else { options.listen };
    let own = Invitation { host: here.to_string(), ..invitation.clone() };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            worker::follow(
                control::join(|| Some(own.clone()), false, options.timeout)?,
                0,
                ports,
                options,
            )
        });
        let group = leader::PeerGroup::gather(
            listener,
            &invitation.token,
            (peers, &hosts),
            options.timeout,
            session.tell,
        )?;
        group.run(options, class, session)
    })
}

/// Leaves the invitation in a file that only its owner can read, until the result is dropped.
fn post(invitation: &Invitation, path: &Path) -> std::io::Result<tempfile::TempPath> {
    let folder = path.parent().expect("it is in the folder");
    std::fs::create_dir_all(folder)?;
    let mut draft = AtomicFile::create_private(path)?;
    draft.file().write_all(&serde_json::to_vec(invitation)?)?;
    draft.commit()?;
    tempfile::TempPath::try_from_path(path)
}

fn class_flags(
    ClassFlags { tclass, sl, pkey_index, gid_index }: ClassFlags,
) -> impl Iterator<Item = String> {
    let flags = [
        ("tclass", tclass.map(u16::from)),
        ("sl", sl.map(u16::from)),
        ("pkey-index", pkey_index),
        ("gid-index", gid_index.map(u16::from)),
    ];
    flags.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
}

fn start_by_ssh(host: &str, invitation: &Invitation, options: &RdmaOptions) -> Result<Running> {
    let start = || {
        let mut remote = vec![
            std::env::current_exe()?.display().to_string(),
            "measure".into(),
            "rdma".into(),
            "--token-on-stdin".into(),
        ];
        remote.extend([
            format!("--leader={}", invitation.host),
            format!("--port={}", invitation.port),
            format!("--timeout={}ms", options.timeout.as_millis()),
        ]);
        remote.extend(
            options
                .rails
                .iter()
                .map(|rail| format!("--rails={rail}"))
                .chain(options.gpus.iter().map(|gpu| format!("--gpus={gpu}"))),
        );
        remote.extend(class_flags(options.class));
        remote.extend(options.stated_settings().map(|setting| format!("--setting={setting}")));
        // The token goes by standard input, where other users cannot see it.
        let mut ssh = Command::new("ssh");
        let mut child = Running(
            ssh.args(["-o", "BatchMode=yes", "--", host, &for_a_shell(&remote)])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()?,
        );
        writeln!(child.0.stdin.take().expect("it is piped"), "{}", invitation.token).map(|()| child)
    };
    start().map_err(|error| Error::failed(format!("cannot start a peer on {host} by ssh: {error}")))
}
