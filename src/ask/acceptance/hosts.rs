//! Each host's status, with its reasons.

use super::blame::Blame;
use super::causes::Explainer;
use super::coverage::HostCoverage;
use super::trials::{HostSetTest, Ledger, PAIRS};
use super::{HostStatus, HostVerdict};
use crate::ask::check::Settled;
use crate::base::error::excerpt;
use crate::base::units::{compress_hosts, counted};
use crate::model::cluster::Group;
use crate::sim::predict::Model;

const MAX_REASONS: usize = 4;
/// A pair that keeps less than this share of what a bad host's other pairs keep has a second fault.
const DEEPER: f64 = 0.85;

struct Writer<'a> {
    ledger: &'a Ledger<'a>,
    blame: &'a Blame,
    coverage: &'a HostCoverage<'a>,
}

impl<'a> Writer<'a> {
    fn evidence(&self, host: usize, trials: &[&HostSetTest]) -> Vec<String> {
        let ledger = self.ledger;
        let sentence = |trial: &&HostSetTest| {
            let run = trial.runs.iter().find(|&&run| ledger.runs[run].is_bad());
            let run = trial.bad.first().or(run).unwrap_or(&trial.runs[0]);
            let repeats = match trial.runs.len() {
                all if all > 1 && trial.is_bad() => {
                    format!("; {} of its {all} repeats are bad", trial.bad.len())
                }
                _ => String::new(),
            };
            format!("{}{repeats}.", ledger.runs[*run].in_words(Some(host), ledger.roster))
        };
        let more = (trials.len() > MAX_REASONS)
            .then(|| format!("{} more of its runs are like these.", trials.len() - MAX_REASONS));
        trials.iter().take(MAX_REASONS).map(sentence).chain(more).collect()
    }

    /// The hosts and parts to which a host's bad runs are put down.
    fn excuses(&self, host: usize) -> Option<String> {
        let ledger = self.ledger;
        let blame = self.blame;
        let bad = || ledger.trials_of(host).filter(|trial| trial.is_bad());
        let blamed = blame.failed.keys().chain(blame.suspected.keys()).copied();
        let hosts =
            ledger.roster.named(blamed.filter(|&other| bad().any(|trial| trial.has(other))));
        let parts =
            blame.parts.iter().filter(|part| bad().any(|trial| part.explains(trial, ledger)));
        let names = Vec::from_iter(
            parts
                .map(|part| part.name(ledger).1)
                .chain((!hosts.is_empty()).then(|| compress_hosts(&hosts))),
        );
        (!names.is_empty()).then(|| {
            format!("Its slow or failed runs are explained by {}.", excerpt(&names.join(" and ")))
        })
    }

    /// A host's pairs that are much worse than the failed partner's others, where it has passed none like them.
    fn deeper_pairs(&self, host: usize) -> Vec<&'a HostSetTest> {
        let ledger = self.ledger;
        let share = |trial: &HostSetTest| ledger.worst(trial).share().unwrap_or(0.0);
        let is_deeper = |trial: &HostSetTest, partner: usize| {
            let others = ledger.trials_of(partner).filter(|own| {
                own.is_bad() && (own.test, own.tier) == (trial.test, PAIRS) && !own.has(host)
            });
            others.map(share).reduce(f64::max).is_some_and(|best| share(trial) < DEEPER * best)
        };
        let unproven = ledger.trials_of(host).filter(|trial| {
            trial.tier == PAIRS && trial.is_bad() && !ledger.is_cleared(host, trial)
        });
        unproven
            .filter(|trial| {
                trial
                    .hosts
                    .iter()
                    .any(|&other| self.blame.failed.contains_key(&other) && is_deeper(trial, other))
            })
            .collect()
    }

    /// Of a host that nothing counts against.
    fn without_blame(&self, host: usize) -> (HostStatus, Vec<String>) {
        let ledger = self.ledger;
        let passes: usize =
            ledger.trials_of(host).filter(|trial| trial.is_good()).map(|trial| trial.passes).sum();
        let lack = self.coverage.gaps.get(&host).map(|gap| gap.reason.clone());
        let excuses = self.excuses(host);
        let is_odd = |trial: &&HostSetTest| {
            let is_forgiven =
                trial.is_good() && trial.runs.iter().any(|&run| ledger.runs[run].is_bad());
            is_forgiven
                || (!trial.is_good()
                    && excuses.is_none()
                    && (lack.is_some() || !ledger.is_at_full_scale(trial)))
        };
        let odd = self.evidence(host, &Vec::from_iter(ledger.trials_of(host).filter(is_odd)));
        let (status, lead) = match lack {
            Some(lack) => (HostStatus::Untested, lack),
            None => (HostStatus::Pass, format!("It passed {}.", counted(passes, "run"))),
        };
        (status, [lead].into_iter().chain(excuses).chain(odd).collect())
    }

    fn verdict(&self, host: usize, explainer: &mut Explainer) -> HostVerdict {
        let ledger = self.ledger;
        let blame = self.blame;
        let roster = self.ledger.roster;
        let listed = blame.failed.get(&host).or(blame.suspected.get(&host));
        let against = listed.map_or_else(
            || self.deeper_pairs(host),
            |own| own.iter().map(|&trial| &ledger.trials[trial]).collect(),
        );
        let name =
            |groups: &[Group], place: Option<usize>| place.map(|place| groups[place].name.clone());
        let mut verdict = HostVerdict {
            host: roster.names[host].clone(),
            status: if blame.failed.contains_key(&host) {
                HostStatus::Fail
            } else {
                HostStatus::Suspect
            },
            reasons: self.evidence(host, &against),
            logs: ledger.logs(against.iter().copied().chain(ledger.trials_of(host))),
            cause: None,
            adapter: None,
            leaf: name(&roster.leaves, roster.leaf_of[host]),
            rack: name(&roster.racks, roster.rack_of[host]),
        };
        let holders = blame
            .parts
            .iter()
            .filter(|part| part.held_hosts(roster).contains(&host))
            .map(|part| part.name(ledger));
        verdict
            .reasons
            .extend(holders.map(|(kind, name)| format!("Its {kind}, {name}, is at fault.")));
        if !against.is_empty() {
            let explanation = explainer.explain(host, &against);
            verdict.reasons.extend(explanation.sentence);
            verdict.cause = Some(explanation.cause);
            verdict.adapter = explanation.adapter;
        } else if verdict.reasons.is_empty() {
            (verdict.status, verdict.reasons) = self.without_blame(host);
        }
        verdict
    }
}

pub fn verdicts(
    ledger: &Ledger,
    blame: &Blame,
    coverage: &HostCoverage,
    settled: &Settled,
    model: Model,
) -> Vec<HostVerdict> {
    let writer = Writer { ledger, blame, coverage };
    let mut explainer = Explainer::new(ledger, &settled.scenario, model);
    (0..ledger.roster.names.len()).map(|host| writer.verdict(host, &mut explainer)).collect()
}
