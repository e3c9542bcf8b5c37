//! Any XML in a workbook gives a refusal, or a scenario that is TOML.

#![no_main]

use std::io::Write;

/// The input is these parts, with zero bytes between them. Checksums would reject a mutated archive.
const PARTS: [&str; 6] = [
    "xl/worksheets/sheet1.xml",
    "xl/sharedStrings.xml",
    "xl/styles.xml",
    "xl/workbook.xml",
    "xl/_rels/workbook.xml.rels",
    "_rels/.rels",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::with_suffix(".xlsx").unwrap();
    let mut archive = zip::ZipWriter::new(file.as_file());
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, part) in PARTS.into_iter().zip(bytes.split(|&byte| byte == 0)) {
        archive.start_file(name, stored).unwrap();
        archive.write_all(part).unwrap();
    }
    archive.finish().unwrap();
    let mut options = railcast::Options::default();
    options.overrides = vec!["node.gpu=h100-sxm".into()];
    if let Ok(imported) = railcast::import(&[file.path().into()], &options) {
        imported.scenario.parse::<toml::Table>().expect("it is TOML");
    }
});
