//! What logs, topology and counters say for or against each cause of slowness.

use super::counters;
use super::found::Found;
use crate::base::error::excerpt;
use crate::model::cause::CauseKind;

/// One fact that bears on a cause.
#[derive(Clone, Debug)]
pub struct Clue {
    pub cause: CauseKind,
    pub supports: bool,
    pub text: String,
    /// The one log that it is about, unless it is about the cluster.
    pub log: Option<String>,
}

/// The counters whose rise points to a cause, by parts of their names.
const SIGNS: [(&str, CauseKind); 7] = [
    ("pause", CauseKind::PfcSpreading),
    ("linkdown", CauseKind::LinkDown),
    ("linkerrorrecovery", CauseKind::LinkDown),
    ("symbolerror", CauseKind::SlowRail),
    ("xmitwait", CauseKind::Oversubscription),
    ("ecnmarked", CauseKind::EcmpCollision),
    ("cnp", CauseKind::EcmpCollision),
];

/// `rails` are the names of the scenario's NICs, with their rates in Gb/s.
pub fn clues(files: &[Found], rails: &[(&str, f64)]) -> Vec<Clue> {
    let mut clues = Vec::new();
    for found in files {
        let mut add = |cause, supports, text: &str| {
            let is_of_run = [CauseKind::TcpFallback, CauseKind::GdrOff].contains(&cause)
                && !found.runs.is_empty();
            clues.push(Clue {
                log: is_of_run.then(|| found.source.clone()),
                cause,
                supports,
                text: format!("{}: {text}", excerpt(&found.source)),
            })
        };
        if let Some([all, by_gdr, by_sockets]) =
            found.log.as_ref().map(|log| log.jobs.connections).filter(|counts| counts[0] > 0)
        {
            add(
                CauseKind::TcpFallback,
                by_sockets > 0,
                &format!("{by_sockets} of {all} connections use sockets"),
            );
            if by_sockets == 0 {
                add(
                    CauseKind::GdrOff,
                    by_gdr == 0,
                    &format!("{by_gdr} of {all} connections use GDR"),
                );
            }
        }
        found
            .acs
            .iter()
            .for_each(|&on| add(CauseKind::Acs, on, if on { "ACS is on" } else { "ACS is off" }));
        let gpus = found.gpus.iter().map(|gpu| (format!("GPU {}", gpu.index), gpu.slot));
        for (name, slot) in
            gpus.chain(found.adapters.iter().map(|adapter| (excerpt(&adapter.name), adapter.slot)))
        {
            for lanes in slot.narrowed().iter() {
                add(CauseKind::PcieDegraded, true, &format!("{name} runs at x{lanes}"));
            }
        }
        for adapter in &found.adapters {
            let Some(&(name, rate)) = rails.iter().find(|rail| rail.0 == adapter.name) else {
                continue;
            };
            match adapter.gbit_s {
                _ if adapter.active == Some(false) => {
                    add(CauseKind::RailDown, true, &format!("{} is down", excerpt(name)))
                }
                Some(own) if own < 0.9 * rate => add(
                    CauseKind::SlowRail,
                    true,
                    &format!("{} runs at {own}G and not {rate}G", excerpt(name)),
                ),
                _ => {}
            }
        }
    }
    for (port, counter, rise) in counters::rises(files) {
        let sign =
            SIGNS.iter().find(|(part, _)| crate::base::error::folded(counter).contains(part));
        clues.extend(sign.map(|&(_, cause)| Clue {
            cause,
            supports: true,
            log: None,
            text: format!("{} counted {} +{rise}", excerpt(port), excerpt(counter)),
        }));
    }
    clues
}
