//! The `railcast` command.

fn main() -> std::process::ExitCode {
    let program =
        std::env::current_exe().map_or("railcast".into(), |path| path.display().to_string());
    railcast::cli::main(vec![program], &std::env::args_os().skip(1).collect::<Vec<_>>()).into()
}
