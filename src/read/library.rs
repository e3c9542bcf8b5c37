//! The `[library]` table: what holds for every run. The rest belongs to each run's own case.

use super::found::Found;
use super::sheet::{Basis, ScenarioDraft, env_table, quoted};

pub fn write(files: &[Found], sheet: &mut ScenarioDraft) {
    let logs = || files.iter().filter_map(|found| Some((found, found.log.as_deref()?)));
    let runs =
        || files.iter().flat_map(|found| found.runs.iter().map(move |run| (found, &run.facts)));
    let has_runs = runs().next().is_some();
    let has_own_version = runs().any(|(_, facts)| facts.version.is_some());
    let all_facts: Vec<_> = if has_own_version {
        runs().collect()
    } else {
        logs()
            .map(|(found, log)| (found, &log.jobs))
            .filter(|own| own.1.version.is_some())
            .collect()
    };
    let shared = all_facts
        .first()
        .filter(|(_, first)| all_facts.iter().all(|own| own.1.version == first.version));
    let with_plugin = logs().find(|(_, log)| log.plugin);
    let shows_plugin = with_plugin.or(logs().find(|(_, log)| log.jobs.connections[0] > 0));
    let with_env = logs().find(|(_, log)| !has_runs && !log.jobs.env.is_empty());
    if shared.is_none() && shows_plugin.or(with_env).is_none() {
        return;
    }
    sheet.table("[library]");
    if let Some((found, facts)) = shared {
        let basis = Basis::File(found.source.clone());
        for name in facts.library.iter() {
            sheet.key("name", quoted(name), &basis);
        }
        for version in facts.version.iter() {
            sheet.key("version", quoted(version), &basis);
        }
    }
    if let Some((found, _)) = shows_plugin {
        sheet.key("net_plugin", with_plugin.is_some(), &Basis::File(found.source.clone()));
    }
    if let Some((found, log)) = with_env {
        sheet.key("env", env_table(&log.jobs.env), &Basis::File(found.source.clone()));
    }
}
