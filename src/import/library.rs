//! The `[library]` table, from NCCL's logs.

use super::found::Found;
use super::sheet::{Basis, Sheet, env_table, quoted};

pub fn write(files: &[Found], sheet: &mut Sheet) {
    let logs = || files.iter().filter_map(|found| Some((found, found.log.as_deref()?)));
    let Some((first, _)) = logs().next() else { return };
    sheet.table("[library]");
    let versions = logs().filter_map(|(found, log)| {
        log.library
            .as_ref()
            .map(|(name, version)| (found.source.as_str(), format!("{name} {version}")))
    });
    if let Some((both, basis)) = sheet.agreed("the library", versions)
        && let Some((name, version)) = both.split_once(' ')
    {
        sheet.key("name", quoted(name), &basis);
        sheet.key("version", quoted(version), &basis);
    }
    let with_plugin = logs().find(|(_, log)| log.plugin);
    if let Some((found, _)) = with_plugin.or(logs().find(|(_, log)| log.connections[0] > 0)) {
        sheet.key("net_plugin", with_plugin.is_some(), &Basis::File(found.source.clone()));
    }
    // A log with runs of its own gives its settings to those.
    if let Some((found, log)) =
        logs().find(|(found, log)| found.runs.is_empty() && !log.env.is_empty())
    {
        sheet.key("env", env_table(&log.env), &Basis::File(found.source.clone()));
    } else if logs().all(|(_, log)| log.library.is_none()) {
        sheet.comment(&format!("{} does not give the version.", first.source));
    }
}
