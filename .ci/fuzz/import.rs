//! Any text gives a refusal, or a scenario that is TOML.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(imported) = railcast::import_texts(&[("file", text)], &Default::default()) {
        imported.scenario.parse::<toml::Table>().expect("it is TOML");
    }
});
